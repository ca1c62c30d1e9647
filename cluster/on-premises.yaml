# A Ray cluster on machines that you reach by SSH. Fill in the placeholders, then, from the root of the checkout:
#   ray up cluster/on-premises.yaml
# docs/launching.md has the rest.
cluster_name: lgcn

provider:
  type: local
  # Addresses on a private network, on which the machines reach each other's every TCP port.
  head_ip: <HEAD_IP>
  worker_ips: [<WORKER_IPS>]

auth:
  ssh_user: <SSH_USER>
  # Ray copies this key to the head, which sets up the workers with it. Use one made for this cluster.
  ssh_private_key: <SSH_KEY_FILE>

# `ray up` makes the token, and copies it to the machines.
auth_mode: token

# Not the whole checkout: Ray reads every mounted file, a virtual environment's included.
file_mounts:
  ~/lgcn/src/pyproject.toml: pyproject.toml
  ~/lgcn/src/README.md: README.md
  ~/lgcn/src/.python-version: .python-version
  ~/lgcn/src/constraints.txt: constraints.txt
  ~/lgcn/src/scripts/find_python.sh: scripts/find_python.sh
  ~/lgcn/src/scripts/install.sh: scripts/install.sh
  ~/lgcn/src/lgcn_dist: lgcn_dist
  ~/lgcn/install.sh: cluster/install.sh
  ~/lgcn/node.py: cluster/node.py

setup_commands:
  - bash ~/lgcn/install.sh  # finds or fetches Python 3.14

# Ray's default commands would first end every Ray process on the machine, whatever cluster it belongs to.
# The second autoscaler, the default in Ray 2.61, takes an on-premises head for dead and starts no worker.
head_start_ray_commands:
  - >-
    RAY_enable_autoscaler_v2=0
    python ~/lgcn/node.py ray start --head --node-ip-address=<HEAD_IP> --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - python ~/lgcn/node.py ray start --address=<HEAD_IP>:6379
