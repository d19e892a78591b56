# The proposal as written: the UNet, embeddings only, and its phases, rates and augmentation.
# Its model gives labels, and geometry that is not in metres. Set width to 64 for its "standard" UNet.
architecture: {configuration: paper, width: 32, edges: sobel, graph: hybrid}
crop: [512, 256]
zoom_range: [0.5, 2.0]

phases:
  segmentation: {epochs: 30, batch: 8, lr: 1.0e-3}
  edges: {epochs: 15, batch: 8, lr: 5.0e-4, final_lr_share: 1.0}
  graph: {epochs: 50, batch: 8, lr: 1.0e-3, final_lr_share: 1.0}
  joint: {epochs: 10, batch: 4, lr: 1.0e-4, final_lr_share: 1.0}

sources:
  - name: kitti-semantics
    layout: kitti-semantics
    root: kitti/semantics
    zoom: 0.75
    terms: KITTI semantics (Abu Alhaija et al.), CC BY-NC-SA 3.0
  - name: camvid
    layout: camvid
    root: camvid
    share: 2
    terms: CamVid (Brostow, Shotton, Fauqueur, Cipolla), research use with citation
