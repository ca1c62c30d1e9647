"""`demo`: the whole job on a generated graph and an embedded Ray."""

from lgcn_dist.config import load_config
from lgcn_dist.jobs.dataset import dataset
from lgcn_dist.jobs.outputs import check_places
from lgcn_dist.jobs.predict import predict
from lgcn_dist.jobs.run_folder import RunFolder, TrainResult
from lgcn_dist.jobs.train import train
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import open_cluster
from lgcn_dist.storage import Location

_CLUSTER = {"workers": 2, "samplers": 2, "device": "cpu"}
_SETTINGS = {"data.partitions": 2, "sampler.batch_size": 128, "sampler.fanout": 10, "train.steps": 150}


class DemoResult(TrainResult):
    predictions: str


def demo(output: str) -> DemoResult:
    folder = Location.of(output)
    tables = {name: str(folder / "data" / f"{name}.parquet") for name in ("nodes", "edges")}
    config = load_config({"output": output, "data": tables, "cluster": _CLUSTER}, _SETTINGS)
    check_places(config, "run folder")
    RunFolder(output).check_usable()
    log.info("Generating a graph in %s", folder / "data")
    dataset("synthetic", str(folder / "data"))
    with open_cluster(config.cluster):  # one Ray serves both jobs
        result = train(config)
        predicted = predict(output, [{"cluster": _CLUSTER}], str(folder / "predictions"))
    return DemoResult(**result, predictions=predicted["output"])
