# One section per training service, in NNI's v1 form. See docs/configure.md.
#   fill in:  trialyard configure --ts remote --remote_host gpu1.example.org
#   use:      trialyard run experiment.yml --service remote
# An empty field changes nothing. For a secret, write ${env:NAME} and keep the value out of this file.

all:
  # Applied before any other section of this file.
  maxExecDuration:
  maxTrialNum:
  trialConcurrency:

local:
  trainingServicePlatform: local
  localConfig:
    gpuIndices:
    maxTrialNumPerGpu:
    useActiveGpu:

remote:
  trainingServicePlatform: remote
  nniManagerIp:
  remoteConfig:
    reuse:
  machineList:
    - ip:
      port:
      username:
      passwd:
      sshKeyPath:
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
  trainingServicePlatform: pai
  nniManagerIp:
  debug:
  paiConfig:
    host:
    userName:
    token:
    reuse:
  trial:
    image:
    cpuNum:
    memoryMB:
    virtualCluster:
    paiStorageConfigName:
    nniManagerNFSMountPath:
    containerNFSMountPath:

kubeflow:
  trainingServicePlatform: kubeflow
  nniManagerIp:
  kubeflowConfig:
    operator:  # tf-operator, the default, or pytorch-operator
    namespace:
    reuse:
    storage:  # nfs or azureStorage
    nfs:
      server:
      path:
    azureStorage:
      accountName:
      azureShare:
    keyVault:
      vaultName:
      name:
  trial:
    worker:
      # Without a command of its own, a role runs the experiment's.
      image:
      replicas:
      gpuNum:
      cpuNum:
      memoryMB:

frameworkcontroller:
  trainingServicePlatform: frameworkcontroller
  nniManagerIp:
  frameworkcontrollerConfig:
    serviceAccountName:
    namespace:
    reuse:
    storage:  # nfs or azureStorage
    nfs:
      server:
      path:
    azureStorage:
      accountName:
      azureShare:
    keyVault:
      vaultName:
      name:
  trial:
    taskRoles:
      - name:
        image:
        taskNum:
        gpuNum:
        cpuNum:
        memoryMB:

adl:
  trainingServicePlatform: adl
  nniManagerIp:
  trial:
    image:
    namespace:
    adaptive:
    cpuNum:
    memorySize:
    checkpoint:
      storageClass:
      storageSize:
    nfs:
      server:
      path:
      containerMountPath:

aml:
  trainingServicePlatform: aml
  nniManagerIp:
  amlConfig:
    subscriptionId:
    resourceGroup:
    workspaceName:
    computeTarget:
  trial:
    image:

hybrid:
  # `configure --ts hybrid` writes to the v2 file. This section is for editing by hand.
  trainingServicePlatform: hybrid
  hybridConfig:
    trainingServicePlatforms: [local, remote]
  machineList:
    - ip:
      port:
      username:
      passwd:
