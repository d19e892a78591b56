# The recipe of the shipped wireframe model. docs/wireframes.md explains it.
model: wireframes
schedule: {steps: 14000, batch: 8, lr: 3.0e-3, falling_share: 0.8, point_share: 0.667, compiled: true, bf16: true}
sources:
  - {name: procedural, roofs: 12000, share: 7, terms: "Traffic3D's own generator, Apache-2.0"}
  - name: delfshaven
    cityjson: cityjson/3-20-DELFSHAVEN.json
    share: 3
    terms: Delfshaven (the city of Rotterdam, through the cjio examples), terms not confirmed
