"""Runs `lgcn-dist` lines on a test host that has a Ray head, and tables in the bucket s3://bucket."""

import re
import shlex
import sys

from hosts import RAY_ADDRESS, build_hosts, isolate, start_moto, start_ray

import lgcn_dist
from lgcn_dist.storage import Location

isolate()
with build_hosts(1) as hosts:
    start_moto(hosts, "bucket")
    start_ray(hosts)
    for name, url in lgcn_dist.dataset("synthetic", "s3://bucket/new", nodes=2000, edges=20_000).items():
        Location.of(f"s3://bucket/{name}/part-0.parquet").write_bytes(Location.of(url).read_bytes())
    for line in sys.argv[1:]:
        words = shlex.split(re.sub(r"cluster\.address=\S+", f"cluster.address={RAY_ADDRESS}", line))
        print(hosts[0].run(*words, *["train.steps=20"] * (words[1] == "train")))
