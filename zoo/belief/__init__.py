"""The arithmetic of belief networks (Lee, Grosse, Ranganath and Ng, 2009)."""
