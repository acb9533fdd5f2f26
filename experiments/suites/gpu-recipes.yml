# Thirty MaxText recipes on H100 (a3mega), H200 (a3ultra) and B200 (a4), each from a nightly and a release image.
#   trialyard suite plan experiments/suites/gpu-recipes.yml
#   trialyard suite run experiments/suites/gpu-recipes.yml --channel release --set values.registry=REGISTRY
#   trialyard suite backfill experiments/suites/gpu-recipes.yml --date 2031-05-04 --only 'a3mega_*'
name: gpu-recipes

values:
  registry: registry.example.com/maxtext  # where your images are
  context:                                # in your kubeconfig; "{{hardware}}" gives each its own cluster
  rdmaNetwork: rdma-                      # your clusters' Networks are rdma-0 to rdma-7,
  tcpxoNetwork: vpc                       # and on a3mega vpc1 to vpc8
  # Its version has to go with that of the cluster's NCCL installer. This one goes with v1.0.14.
  tcpxoDaemon: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.20

channels:
  nightly:
    values: {image: "{{registry}}/maxtext-gpu-nightly:{{date}}"}
  release:
    values: {image: "{{registry}}/maxtext-gpu-stable:{{date}}"}

# Without the GPUs' own network, a run on several nodes would measure the ordinary one.
# The clusters need GKE's NCCL installer for it, and on a3mega its NRI device injector too.
services:
  rdma: &jobs  # a3ultra and a4: GPUDirect RDMA
    platform: kubeflow
    name: "{{hardware}}"
    operator: pytorch-operator
    context: "{{context}}"
    dockerImage: "{{image}}"
    nodeSelector: {cloud.google.com/gke-accelerator: "{{gpu}}"}
    master: {replicas: 1}
    reuseMode: false
    trialConcurrency: 3  # recipes of one size that run side by side
    podTemplate:
      metadata:
        annotations:
          networking.gke.io/default-interface: eth0
          networking.gke.io/interfaces: |
            [{"interfaceName": "eth0", "network": "default"},
             {"interfaceName": "eth2", "network": "{{rdmaNetwork}}0"},
             {"interfaceName": "eth3", "network": "{{rdmaNetwork}}1"},
             {"interfaceName": "eth4", "network": "{{rdmaNetwork}}2"},
             {"interfaceName": "eth5", "network": "{{rdmaNetwork}}3"},
             {"interfaceName": "eth6", "network": "{{rdmaNetwork}}4"},
             {"interfaceName": "eth7", "network": "{{rdmaNetwork}}5"},
             {"interfaceName": "eth8", "network": "{{rdmaNetwork}}6"},
             {"interfaceName": "eth9", "network": "{{rdmaNetwork}}7"}]
      spec:
        volumes:
          - &memory {name: shm, emptyDir: {medium: Memory}}
          - &drivers {name: drivers, hostPath: {path: /home/kubernetes/bin/nvidia}}
          - {name: gib, hostPath: {path: /home/kubernetes/bin/gib}}
        containers:
          - volumeMounts:
              - {name: shm, mountPath: /dev/shm}
              - {name: drivers, mountPath: /usr/local/nvidia}
              - {name: gib, mountPath: /usr/local/gib}

  tcpxo:  # a3mega: GPUDirect-TCPXO, which needs a daemon in each pod
    <<: *jobs
    podTemplate:
      metadata:
        annotations:
          networking.gke.io/default-interface: eth0
          networking.gke.io/interfaces: |
            [{"interfaceName": "eth0", "network": "default"},
             {"interfaceName": "eth1", "network": "{{tcpxoNetwork}}1"},
             {"interfaceName": "eth2", "network": "{{tcpxoNetwork}}2"},
             {"interfaceName": "eth3", "network": "{{tcpxoNetwork}}3"},
             {"interfaceName": "eth4", "network": "{{tcpxoNetwork}}4"},
             {"interfaceName": "eth5", "network": "{{tcpxoNetwork}}5"},
             {"interfaceName": "eth6", "network": "{{tcpxoNetwork}}6"},
             {"interfaceName": "eth7", "network": "{{tcpxoNetwork}}7"},
             {"interfaceName": "eth8", "network": "{{tcpxoNetwork}}8"}]
          devices.gke.io/container.tcpxo-daemon: |
            - path: /dev/nvidia0
            - path: /dev/nvidia1
            - path: /dev/nvidia2
            - path: /dev/nvidia3
            - path: /dev/nvidia4
            - path: /dev/nvidia5
            - path: /dev/nvidia6
            - path: /dev/nvidia7
            - path: /dev/nvidiactl
            - path: /dev/nvidia-uvm
            - path: /dev/dmabuf_import_helper
      spec:
        volumes:
          - *memory
          - *drivers
          - {name: sys, hostPath: {path: /sys}}
          - {name: proc-sys, hostPath: {path: /proc/sys}}
          - {name: aperture, hostPath: {path: /dev/aperture_devices}}
        initContainers:
          - name: tcpxo-daemon
            restartPolicy: Always  # This makes it a sidecar, which ends with the run.
            image: "{{tcpxoDaemon}}"
            command: [bash, /fts/entrypoint_rxdm_container.sh, --num_hops=2, --num_nics=8]
            env: [{name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}]
            securityContext: {capabilities: {add: [NET_ADMIN, NET_BIND_SERVICE]}}
            volumeMounts:
              - {name: drivers, mountPath: /usr/local/nvidia}
              - {name: sys, mountPath: /hostsysfs}
              - {name: proc-sys, mountPath: /hostprocsysfs}
        containers:
          - env:
              - {name: NCCL_LIB_DIR, value: /usr/local/nvidia/lib64}
              - {name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY, value: /dev/aperture_devices}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
              - {name: drivers, mountPath: /usr/local/nvidia}
              - {name: aperture, mountPath: /dev/aperture_devices}

entries:
  maxtext:
    id: "{{hardware}}_{{model}}_{{gpus}}gpus_{{precision}}_maxtext"
    service: "{{network}}"
    nodes: "{{gpus / 8}}"
    trialGpuNumber: 8
    launch:  # one process on each node
      mode: local
      env:
        JAX_COORDINATOR_IP: $MASTER_ADDR
        JAX_COORDINATOR_PORT: $MASTER_PORT
        LD_LIBRARY_PATH: /usr/local/nvidia/lib64:$LD_LIBRARY_PATH  # NCCL and its network plugin
    command: >-
      source {{ncclSettings}} && cd /deps &&
      python3 -m maxtext.trainers.pre_train.train src/maxtext/configs/base.yml hardware=gpu run_name={{run}}
      model_name={{model}} quantization={{quantization}} per_device_batch_size={{batch}} max_target_length=8192
      ici_fsdp_parallelism=8 dcn_fsdp_parallelism={{gpus / 8}} attention=cudnn_flash_te
      steps=15 dataset_type=synthetic enable_checkpointing=false base_output_directory="$TRIALYARD_OUTPUT_DIR"
    metrics:
      tensorboard: .
      include: [perf/step_time_seconds, perf/per_device_tflops_per_sec, perf/per_device_tokens_per_sec]
      aggregate: mean
      skipFirst: 2
      skipLast: 2
      ratios:
        mfu: {tag: perf/per_device_tflops_per_sec, over: "{{peak}}"}

    timeLimit: "{{minutes}}m"
    retries: "{{retries}}"
    retryDelay: 1m
    schedule: {cron: "{{start}} * * mon,tue,wed,fri", timeZone: America/Los_Angeles}
    wave: "{{wave}}"
    backfill: {retries: 2, retryDelay: 2m}

    values: {quantization: "", batch: 1, retries: 0}
    matrix:
      hardware: [a3mega, a3ultra, a4]
      model: [llama3.1-8b, mixtral-8x7b, llama3.1-70b, llama3.1-405b]
      gpus: [8, 16, 256, 512]
      precision: [bf16, fp8]
      exclude:
        - {model: [llama3.1-8b, mixtral-8x7b], gpus: [256, 512]}
        - {model: mixtral-8x7b, precision: fp8}
        - {model: llama3.1-70b, gpus: [8, 16, 512]}
        - {model: llama3.1-405b, hardware: a3mega, gpus: [8, 16, 256]}
        - {model: llama3.1-405b, hardware: [a3ultra, a4], gpus: [8, 16, 512]}
      include:  # `start` is the minute and the hour. A run of 15 minutes is tried twice.
        - {hardware: a3mega, gpu: nvidia-h100-mega-80gb}
        - {hardware: a3ultra, gpu: nvidia-h200-141gb}
        - {hardware: a4, gpu: nvidia-b200}
        - {hardware: a3mega, network: tcpxo, ncclSettings: /usr/local/nvidia/lib64/nccl-env-profile.sh}
        - {hardware: [a3ultra, a4], network: rdma, ncclSettings: /usr/local/gib/scripts/set_nccl_env.sh}
        - {precision: fp8, quantization: fp8}
        - {hardware: [a3mega, a3ultra], precision: bf16, peak: 989}  # TFLOPS of one GPU
        - {hardware: [a3mega, a3ultra], precision: fp8, peak: 1978}
        - {hardware: a4, precision: bf16, peak: 2250}
        - {hardware: a4, precision: fp8, peak: 4500}
        - {gpus: [8, 16], minutes: 15, wave: 1, start: "0 0", retries: 1}
        - {model: llama3.1-70b, precision: bf16, minutes: 20, wave: 2, start: "30 0"}
        - {model: llama3.1-70b, precision: fp8, minutes: 15, wave: 3, start: "0 1", retries: 1}
        - {model: llama3.1-405b, precision: fp8, minutes: 30, wave: 4, start: "30 1"}
        - {model: llama3.1-405b, precision: bf16, minutes: 40, wave: 5, start: "0 2"}
        # The H100s take longer, and their cluster holds one run of 512 at a time.
        - {hardware: a3mega, model: llama3.1-70b, precision: bf16, minutes: 25}
        - {hardware: a3mega, model: llama3.1-70b, precision: fp8, minutes: 20, retries: 0}
        - {gpus: 512, precision: fp8, minutes: 40}
        - {gpus: 512, precision: fp8, channel: release, wave: 5, start: "0 2"}
        - {gpus: 512, precision: bf16, minutes: 50, wave: 6, start: "30 2"}
        - {gpus: 512, precision: bf16, channel: release, wave: 7, start: "0 3"}
