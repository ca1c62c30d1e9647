# A Ray cluster of GPU nodes in a private AWS subnet. Fill in the placeholders, then, from the root of the
# checkout, on a machine that can reach that subnet:
#   ray up cluster/aws.yaml
# docs/launching.md has the rest.
cluster_name: lgcn
max_workers: 2

provider:
  type: aws
  region: <REGION>
  use_internal_ips: true
  cache_stopped_nodes: false  # `ray down` deletes the disks too

auth:
  ssh_user: ubuntu

# `ray up` makes the token, and copies it to the nodes.
auth_mode: token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # runs the driver, and no worker
    node_config: &node
      InstanceType: m6i.xlarge
      ImageId: <AMI_ID>  # Ubuntu 24.04 with NVIDIA's driver, 580 or later
      SubnetIds: [<SUBNET_ID>]
      # Without a group of your own, Ray makes one that admits SSH from the whole internet.
      SecurityGroupIds: [<SECURITY_GROUP_ID>]
      # Without a profile of your own, Ray makes one with full access to EC2 and S3.
      IamInstanceProfile: {Name: <HEAD_PROFILE>}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}  # GiB; holds the node's shards
  gpu:
    # A fixed number, because a new node can take longer to install than a job waits for room.
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      <<: *node
      InstanceType: g6.4xlarge
      IamInstanceProfile: {Name: <WORKER_PROFILE>}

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
  # Triton needs a C compiler and Python's headers. Those come with the Python 3.14 that install.sh fetches.
  - sudo apt-get -qq update && sudo apt-get -qq -o DPkg::Lock::Timeout=600 install gcc libc6-dev python3-venv
  - bash ~/lgcn/install.sh boto3  # through which the head starts the workers
head_setup_commands: []

# Ray's default commands would serve the dashboard on every interface.
head_start_ray_commands:
  - >-
    ulimit -n 65536;
    python ~/lgcn/node.py ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ulimit -n 65536; python ~/lgcn/node.py ray start --address=$RAY_HEAD_IP:6379
