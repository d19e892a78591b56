# The S23DR paper's sizes, for four large GPUs under torchrun. docs/wireframes.md explains it.
model: wireframes
architecture: {width: 320, heads: 10, expansion: 4, blocks: 12, points: [8192, 16384], tokens: 1024, shared: false, steps: 50}
schedule: {steps: 340000, batch: 32, lr: 5.0e-4, warm_up: 1000, falling_share: 1, flow_times: 2, bf16: true}
weight_decay: 1.0e-4
sources:
  - {name: procedural, roofs: 100000, share: 7, terms: "Traffic3D's own generator, Apache-2.0"}
  - name: delfshaven
    cityjson: cityjson/3-20-DELFSHAVEN.json
    share: 3
    terms: Delfshaven (the city of Rotterdam, through the cjio examples), terms not confirmed
