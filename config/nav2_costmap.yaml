# A Nav2 local costmap that Traffic3D feeds. Merge it into your nav2_params.yaml; docs/nav2.md explains it.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      rolling_window: true
      width: 40
      height: 40
      resolution: 0.2
      update_frequency: 10.0
      publish_frequency: 2.0
      track_unknown_space: true  # or Nav2 takes all that was never seen for free
      plugins: [camera_layer, inflation_layer]
      camera_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        # Heights are in the global frame. The layer and each source filter by them, and a source's default keeps nothing.
        min_obstacle_height: -2.0
        max_obstacle_height: 5.0
        observation_sources: seen_obstacles seen_ground
        seen_obstacles:
          topic: /traffic3d/obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: -2.0
          max_obstacle_height: 5.0
          obstacle_max_range: 20.0
          expected_update_rate: 0.5  # seconds: past this the costmap is stale, and Nav2 stops
        seen_ground:
          topic: /traffic3d/free_ground
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -2.0
          max_obstacle_height: 5.0
          # A ray also frees the ground under the camera's view, where a low obstacle can no longer be seen. Keep this
          # beyond the ground in the picture's bottom corners. 9 m suits most cameras on cars; docs/nav2.md has a table.
          raytrace_min_range: 9.0
          raytrace_max_range: 25.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 1.0
        cost_scaling_factor: 3.0
