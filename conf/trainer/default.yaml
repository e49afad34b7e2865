accelerator: auto
devices: 1
precision: 32-true # or bf16-mixed
max_epochs: 50
