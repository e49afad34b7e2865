name: wandb
mode: auto # online with a key and public data, else offline
project: mlrl
entity: null
timeout: 30 # seconds to wait for the server
