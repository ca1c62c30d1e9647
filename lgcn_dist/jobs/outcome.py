"""The last lines of a run: its score beside the baselines', and whether it should have gone on."""

from lgcn_dist.jobs.run_folder import TrainResult
from lgcn_dist.progress import log
from lgcn_dist.tasks.scores import merit


def log_outcome(result: TrainResult, metric: str) -> None:
    if result["still_improving"]:
        log.warning(
            "The run ended on train.steps=%d while validation was still improving. Run it again with more.",
            result["steps"],
        )
    split, own = ("test", result["test"]) if result["test"] else ("val", result["val"])
    others = {name: its[split] for name, its in result["baselines"].items() if metric in its[split]}
    if metric not in own or not others:
        return
    shown = ", ".join(f"{name} {scores[metric]:.4f}" for name, scores in others.items())
    log.info("The model's %s %s is %.4f. Baselines: %s", split, metric, own[metric], shown)
    best = max(others, key=lambda name: merit({"loss": 0.0} | others[name], metric))
    if merit(own, metric)[0] <= merit({"loss": 0.0} | others[best], metric)[0]:
        log.warning("The model does no better than the baseline %s.", best)
