name: wandb
mode: auto # online with a key and public data, else offline
project: mlrl # W&B's project
entity: null # your team or user; null is your default
timeout: 30 # seconds to wait for the server
