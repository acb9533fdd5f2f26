# Every built-in model at its tiny size, on any machine with torch. About two minutes on two cores.
#   trialyard suite run experiments/suites/cpu.yml
#   trialyard suite run experiments/suites/cpu.yml --service remote --against last:5
name: cpu
timeLimit: 10m
repeats: 2
parameters: {device: cpu, size: tiny, warmup: 5, steps: 40}
env: {OMP_NUM_THREADS: 1}  # one thread for each rank gives steadier times

entries:
  kernel-launch:
    model: kernel-launch

  resnet:
    model: "{{model}}"
    id: "{{model}}"
    matrix:
      model: [resnet50, resnet101]
    parameters: {batch_size: 8}

  dlrm:
    model: dlrm
    matrix:
      interaction: [dot, dcn]

  decoder:
    model: "{{model}}"
    id: "{{model}}-{{precision}}"
    matrix:
      model: [llama, mixtral]
      precision: [fp32, bf16]
      exclude:
        - {model: mixtral, precision: bf16}
    parameters: {batch_size: 4}

  llama-ddp:
    model: llama
    parameters: {batch_size: 4}
    launch: {mode: torch.distributed, procNum: 2}
    needs: llama-fp32
    repeats: 1

  matmul:
    model: sharded-matmul
    matrix:
      mode: [all-reduce, all-gather]
    launch: {mode: torch.distributed, procNum: 2}
    repeats: 1
