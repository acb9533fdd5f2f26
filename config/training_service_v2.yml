# One section per training service, in the form of a v2 experiment file. See docs/configure.md.
#   fill in:  trialyard configure --ts remote --config_version v2 --remote_host gpu1.example.org
#   use:      trialyard run experiment.yml --service remote
# An empty field changes nothing. For a secret, write ${env:NAME} and keep the value out of this file.

local:
  trainingService:
    platform: local
    gpuIndices:
    maxTrialNumberPerGpu:
    useActiveGpu:

remote:
  nniManagerIp:
  trainingService:
    platform: remote
    reuseMode:
    machineList:
      - host:
        port:
        user:
        password:
        sshKeyFile:
        pythonPath:
  sharedStorage:
    # Used once this section or the experiment gives a storageType: NFS or AzureBlob.
    storageType:
    localMountPoint:
    remoteMountPoint:
    nfsServer:
    exportedDirectory:
    storageAccountName:
    storageAccountKey:
    containerName:

pai:
  nniManagerIp:
  debug:
  trainingService:
    platform: openpai
    reuseMode:
    host:
    username:
    token:
    dockerImage:
    trialCpuNumber:
    trialMemorySize:
    virtualCluster:
    storageConfigName:
    localStorageMountPoint:
    containerStorageMountPoint:

kubernetes:
  trainingService:
    platform: kubernetes
    reuseMode:
    dockerImage:
    namespace:

kubeflow:
  nniManagerIp:
  trainingService:
    platform: kubeflow
    reuseMode:
    operator:  # tf-operator, the default, or pytorch-operator
    namespace:
    storage:
      storageType:  # nfs or azureStorage
      server:
      path:
      azureAccount:
      azureShare:
      keyVaultName:
      keyVaultKey:
    worker:
      # Without a command of its own, a role runs the experiment's.
      dockerImage:
      replicas:
      gpuNumber:
      cpuNumber:
      memorySize:

frameworkcontroller:
  nniManagerIp:
  trainingService:
    platform: frameworkcontroller
    reuseMode:
    serviceAccountName:
    namespace:
    storage:
      storageType:  # nfs or azureStorage
      server:
      path:
      azureAccount:
      azureShare:
      keyVaultName:
      keyVaultKey:
    taskRoles:
      - name:
        dockerImage:
        taskNumber:
        gpuNumber:
        cpuNumber:
        memorySize:

adl:
  nniManagerIp:
  trainingService:
    platform: adl
    dockerImage:
    namespace:
    adaptive:
    cpuNumber:
    memorySize:
    checkpoint:
      storageClass:
      storageSize:
    nfs:
      server:
      path:
      containerMountPath:

aml:
  nniManagerIp:
  trainingService:
    platform: aml
    subscriptionId:
    resourceGroup:
    workspaceName:
    computeTarget:
    dockerImage:

tpu:
  trainingService:
    platform: tpu
    tpuName:
    project:
    zone:
    acceleratorType:
    runtimeVersion:
    network:
    subnetwork:

slurm:
  trainingService:
    platform: slurm
    partition:
    account:

ray:
  trainingService:
    platform: ray
    address:

hybrid:
  # Any list of services. The Azure ML flags add an `aml` entry.
  nniManagerIp:
  trainingService:
    - platform: local
    - platform: remote
      machineList:
        - host:
          port:
          user:
          password:
