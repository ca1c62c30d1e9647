"""The one file that `ray submit` uploads. It runs `lgcn-dist` on the cluster that it finds itself in.

    ray submit CLUSTER.yaml cluster/submit.py -- train s3://bucket/config.yaml

lgcn_dist must be installed on every node.
"""

import sys

from lgcn_dist.cli import main

if __name__ == "__main__":
    if not any(argument.startswith("cluster.address=") for argument in sys.argv):
        sys.argv.append("cluster.address=auto")
    main()
