# A Nav2 local costmap that takes the world's grid. Merge it into your nav2_params.yaml; docs/world.md explains it.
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
      plugins: [world_layer, watchdog_layer, inflation_layer]
      world_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /traffic3d/world/grid
        map_subscribe_transient_local: false
        footprint_clearing_enabled: true  # no camera sees the ground under the vehicle
      # A static layer keeps its last grid for ever. This one marks nothing, and makes the costmap stale if the world stops.
      watchdog_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        footprint_clearing_enabled: false
        observation_sources: world_map
        world_map:
          topic: /traffic3d/world/map
          data_type: PointCloud2
          marking: true  # only a source that marks or clears is watched; no point is within these heights
          min_obstacle_height: 10000.0
          max_obstacle_height: 10001.0
          expected_update_rate: 2.0  # seconds
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 1.0
        cost_scaling_factor: 3.0
