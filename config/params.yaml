# Copy this, keep the lines that you need, and launch with params_file:=PATH. docs/node.md lists every parameter.
/**:
  ros__parameters:
    operating_point: balanced          # fast, accurate, or auto with latency_budget_ms
    # meshes: true
    # mount_height_m: 1.4              # if you know it, scale no longer rests on the scene
    # mount_pose: [1.5, 0.0, 0.0]      # x, y and yaw in degrees, for odometry, if /tf_static does not have it
    # calibration_file: front.yaml     # for a camera that publishes no camera_info
    # fov_deg: 90.0                    # or, failing that, its horizontal field of view
    # model: runs/mine                 # a folder from `traffic3d train`
