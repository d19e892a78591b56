# A relation that holds from one node to another.
uint32 source
uint32 target
string relation   # on, near, ahead_of or occludes
float32 distance  # between their centres on the ground plane, in metres
