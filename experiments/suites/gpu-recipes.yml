# Thirty MaxText recipes on H100 (a3mega), H200 (a3ultra) and B200 (a4), each from a nightly and a release image.
#   trialyard suite plan experiments/suites/gpu-recipes.yml
#   trialyard suite run experiments/suites/gpu-recipes.yml --channel release --set values.registry=REGISTRY
#   trialyard suite backfill experiments/suites/gpu-recipes.yml --date 2031-05-04 --only 'a3mega_*'
name: gpu-recipes

values:
  registry: registry.example.com/maxtext  # where your images are
  context:                                # in your kubeconfig; "{{hardware}}" gives each its own cluster

channels:
  nightly:
    values: {image: "{{registry}}/maxtext-gpu-nightly:{{date}}"}
  release:
    values: {image: "{{registry}}/maxtext-gpu-stable:{{date}}"}

service:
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
    spec:
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
      containers: [{volumeMounts: [{name: shm, mountPath: /dev/shm}]}]

entries:
  maxtext:
    id: "{{hardware}}_{{model}}_{{gpus}}gpus_{{precision}}_maxtext"
    nodes: "{{gpus / 8}}"
    trialGpuNumber: 8
    launch:  # one process on each node
      mode: local
      env: {JAX_COORDINATOR_IP: $MASTER_ADDR, JAX_COORDINATOR_PORT: $MASTER_PORT}
    command: >-
      cd /deps && python3 -m MaxText.train MaxText/configs/base.yml hardware=gpu run_name={{run}}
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
