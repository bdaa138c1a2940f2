"""Highway driving on a CARLA server."""
