"""The conditional-gradient paper's experiments, and pruning.

    python -m benchmarks.constrained DATA RUNS [PART ...]

DATA holds mnist.npz, fashion_mnist.npz and cifar10.npz. The networks are trained in RUNS, or found
there. The parts: resnet, paths, gan, pruning.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import zoo
from benchmarks import common
from benchmarks.common import record
from trainers.report.charts import Chart, figure

DOCS = Path(__file__).parents[1] / "docs"
TRAINERS = {
    "resnet32_cg": ("constrained", "cifar10.npz"),
    "path_cg_mnist": ("constrained", "mnist.npz"),
    "dcgan_cg": ("inpaint", "fashion_mnist.npz"),
    "fashion_mnist_pruned": ("greedy", "fashion_mnist.npz"),
}
UNBOUNDED = "--constraint=auto --expansion=auto --atom_size=auto"


def trained(config: str, name: str, flags: str) -> tuple[Path, list[dict]]:
    """A run's folder, and its layers' metrics."""
    (trainer, dataset), run = TRAINERS[config], RUNS / config / name
    return run, common.train(trainer, config, DATA / dataset, run, *flags.split())["layers"]


def plot(name: str, *charts: Chart) -> None:
    figure(*charts).savefig(DOCS / f"{name}.png", dpi=110)


def resnet() -> None:
    arrays = np.load(DATA / "cifar10.npz")
    images, labels = arrays["x_train"][:10_000], arrays["y_train"][:10_000].ravel()
    cases = {
        f"frobenius {each}": f"--constraint=frobenius --expansion={each}"
        for each in (0.3, 1, 3, 10, 100)
    }
    cases["spectral"] = ""
    cases["sgd"] = f"{UNBOUNDED} --optimizer=sgd --learning_rate=0.3 --weight_decay=0.0005"
    lines = {"train": [], "test": [], "gap": []}
    for name, flags in cases.items():
        flags = f"--units=1 --epochs=8 --validation_fraction=0 --learning_rate=0.01 {flags}"
        run, (*_, last) = trained("resnet32_cg", name, flags)
        train = float(np.mean(zoo.load(run).predict(images).argmax(1) != labels))
        errors = {"train": train, "test": 1 - last["accuracy"], "gap": 1 - last["accuracy"] - train}
        row = {"optimizer": name} | errors | {"bound_usage": last.get("bound_usage", "")}
        record("constrained_resnet", row, key=["optimizer"])
        for key in lines if name.startswith("frobenius") else ():
            lines[key].append((float(name.split()[1]), errors[key]))
    gap, radius = {"gap": lines.pop("gap")}, "Radius, over the initial norm"
    options = {"percent": True, "log": "x"}
    errors = Chart(radius, "Error", lines, **options)
    plot("resnet_radius", errors, Chart(radius, "Test less train error", gap, **options))


def paths() -> None:
    cases = {
        "Path-CG": "",
        "Path-SGD": f"{UNBOUNDED} --optimizer=path_sgd --learning_rate=0.1",
        "SGD": f"{UNBOUNDED} --optimizer=sgd --learning_rate=0.1 --weight_decay=0.0001",
    }
    charts = []
    for start, share in (("balanced", 0), ("unbalanced", 0.5)):
        lines = {}
        for name, flags in cases.items():
            # SGD diverges from the unbalanced start unless its rate is far lower.
            flags += f" --unbalanced={share}" + " --learning_rate=0.01" * (
                name == "SGD" and share > 0
            )
            _, (*_, last) = trained("path_cg_mnist", f"{name} {start}", flags)
            lines[name] = [(p["epoch"], 1 - p["validation_accuracy"]) for p in last["curve"]]
            row = {"optimizer": name, "start": start}
            found = {"error": 1 - last["accuracy"], "bound_usage": last.get("bound_usage", "")}
            record("constrained_paths", row | found, key=list(row))
        charts.append(
            Chart(f"Epoch, from the {start} start", "Validation error", lines, percent=True)
        )
    plot("path_curves", *charts)


def gan() -> None:
    cases = {
        "spectral": "",
        "frobenius": "--constraint=frobenius --learning_rate=0.0007 --expansion=30",
        "adam": f"{UNBOUNDED} --optimizer=adam --learning_rate=0.001",
    }
    lines = {"psnr": {}, "ssim": {}}
    for name, flags in cases.items():
        run, (row,) = trained("dcgan_cg", name, f"{flags} --scored_pictures=256")
        if not flags:
            shutil.copyfile(run / "inpainted.png", DOCS / "inpainted.png")
        for method, prefix in ((name, ""), ("mean picture", "mean_fill_")):
            found = {"method": method} | {key: row[prefix + key] for key in lines}
            for key, by_method in lines.items():
                by_method[method] = [
                    (p["epoch"], p[f"validation_{prefix}{key}"]) for p in row["curve"]
                ]
                found[f"{key}_by_epoch"] = " ".join(f"{y:.3f}" for _, y in by_method[method])
            record("constrained_gan", found, key=["method"])
    plot("inpainting_curves", *(Chart("Epoch", key.upper(), lines[key]) for key in lines))


def pruning() -> None:
    free = f"{UNBOUNDED} --head_optimizer=auto --optimizer=orthogonal --learning_rate=0.1"
    cases = {
        "unpruned": f"{free} --prune=0",
        "magnitude": free,
        "magnitude at the end": f"{free} --prune_at=1",
        "group": "",
        "group at the end": "--prune_at=1",
    }
    for name, flags in cases.items():
        run, layers = trained("fashion_mnist_pruned", name, flags)
        weights = run / f"export/layer_{len(layers)}/1/variables"
        row = {
            "method": name,
            "by_layer": " ".join(f"{layer['accuracy']:.4f}" for layer in layers),
            "parameters": layers[-1]["parameters"],
            "exported_bytes": sum(path.stat().st_size for path in weights.iterdir()),
        }
        record("constrained_pruning", row, key=["method"])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    DATA, RUNS = map(Path, sys.argv[1:3])
    PARTS = {part.__name__: part for part in (resnet, paths, gan, pruning)}
    for part in sys.argv[3:] or PARTS:
        PARTS[part]()
