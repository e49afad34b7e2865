accelerator: auto # cpu, gpu, or auto for a GPU if there is one
devices: 1 # how many processes or GPUs on each node
precision: 32-true # or bf16-mixed
max_epochs: 50 # the most epochs; +trainer.NAME=... adds another of the Trainer's arguments
