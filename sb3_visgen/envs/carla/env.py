"""The CARLA task of the CNSN paper."""

import math
import weakref
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import as_count, as_number, check_choice
from sb3_visgen.envs.carla.session import TICK_SECONDS, Session
from sb3_visgen.envs.requirements import CARLA

WEATHERS = ("WetCloudySunset", "MidRainSunset", "HardRainSunset", "WetNoon", "SoftRainNoon", "MidRainyNoon", "HardRainNoon")
SPLITS = ("train", *WEATHERS)

_LANES_X = (5.0, 8.5, 12.0, 15.5)
_CAMERA_YAWS = (-60.0, 0.0, 60.0)
_TICK_LIMIT = 1000


def tick_reward(speed_along_lane: float, impulse: float, steer: float) -> float:
    """Equation 4."""
    return speed_along_lane * TICK_SECONDS - 1e-4 * impulse - abs(steer)


class CarlaHighwayEnv(gym.Env):
    """
    Drive as far as possible along Town04's highway in 1,000 ticks. You start the server.

    Observations are stacked frames, channels first, of three cameras side by side. An action is (steer, pedal)
    in [-1, 1]², where a negative pedal brakes. Leaving the road or standing still ends the episode; a collision does not.

    :param split: ``train``, or one of the paper's seven weathers
    :param train_weather: The weather of ``train``. The paper uses ``WetCloudySunset`` and ``HardRainNoon``.
    :param host: The server's host
    :param port: The server's port
    :param traffic_manager_port: A local port for CARLA's traffic manager, which no other server uses. By default, a free one.
    :param timeout: Seconds to wait for the server
    :param action_repeat: Ticks per action, whose rewards are averaged
    :param frame_stack: Frames per observation
    :param image_size: Side of each camera's image
    :param n_vehicles: Other vehicles to try to spawn
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(
        self,
        split: str = "train",
        train_weather: str = "WetCloudySunset",
        host: str = "localhost",
        port: int = 2000,
        traffic_manager_port: int | None = None,
        timeout: float = 10.0,
        action_repeat: int = 4,
        frame_stack: int = 3,
        image_size: int = 84,
        n_vehicles: int = 10,
        render_mode: str | None = None,
    ) -> None:
        check_choice("split", split, SPLITS)
        check_choice("train_weather", train_weather, WEATHERS)
        self.split = split
        self.weather = train_weather if split == "train" else split
        self.render_mode = render_mode
        self.action_repeat = as_count("action_repeat", action_repeat)
        self._frames: deque[np.ndarray] = deque(maxlen=as_count("frame_stack", frame_stack))
        self._size = as_count("image_size", image_size)
        self._n_vehicles = as_count("n_vehicles", n_vehicles, minimum=0)
        self.observation_space = spaces.Box(0, 255, (3 * frame_stack, image_size, len(_CAMERA_YAWS) * image_size), np.uint8)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        CARLA.require()
        self._session = Session(host, as_count("port", port), traffic_manager_port, as_number("timeout", timeout))
        # A server left in synchronous mode hangs, so clean up even if `close` is never called.
        weakref.finalize(self, self._session.close)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._ticks = 0
        with self._session.guard():
            self._session.clear()
            self._populate()
            for _ in range(self.action_repeat):
                frame = self._session.tick()
                self._ticks += 1
        self._impulses.clear()
        self._frames.extend([frame.transpose(2, 0, 1)] * (self._frames.maxlen or 1))
        return np.concatenate(self._frames), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        import carla

        steer, pedal = np.clip(action, -1.0, 1.0).tolist()
        rewards = []
        with self._session.guard():
            self._ego.apply_control(carla.VehicleControl(throttle=max(pedal, 0.0), steer=steer, brake=max(-pedal, 0.0)))
            for _ in range(self.action_repeat):
                frame = self._session.tick()
                self._ticks += 1
                speed, ending = self._progress()
                impulse = sum(self._impulses.popleft() for _ in range(len(self._impulses)))
                rewards.append(tick_reward(speed, impulse, steer))
                if ending or self._ticks >= _TICK_LIMIT:
                    break
        self._frames.append(frame.transpose(2, 0, 1))
        truncated = not ending and self._ticks >= _TICK_LIMIT
        return np.concatenate(self._frames), float(np.mean(rewards)), bool(ending), truncated, {"ending": ending}

    def render(self) -> Any:
        return self._frames[-1].transpose(1, 2, 0).copy() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._session.close()

    def _populate(self) -> None:
        import carla

        def on_the_highway(y: float) -> Any:
            return carla.Transform(carla.Location(float(rng.choice(_LANES_X)), y, 0.1), carla.Rotation(yaw=-90.0))

        session, rng = self._session, self.np_random
        session.world.set_weather(getattr(carla.WeatherParameters, self.weather))
        library = session.world.get_blueprint_library()
        self._ego = session.spawn(library.find("vehicle.audi.a2"), on_the_highway(0.0))

        camera = library.find("sensor.camera.rgb")
        for name, value in (("image_size_x", self._size), ("image_size_y", self._size), ("fov", 60)):
            camera.set_attribute(name, str(value))
        for yaw in _CAMERA_YAWS:
            session.attach_camera(camera, carla.Transform(carla.Location(x=1.6, z=1.7), carla.Rotation(yaw=yaw)), self._ego)
        # The callback runs in the client's thread, and must not keep this environment alive.
        impulses: deque[float] = deque()
        self._impulses = impulses
        collisions = library.find("sensor.other.collision")
        session.attach_sensor(
            collisions, carla.Transform(), self._ego, lambda hit: impulses.append(hit.normal_impulse.length())
        )

        cars = [car for car in library.filter("vehicle.*") if car.get_attribute("number_of_wheels").as_int() == 4]
        cars.sort(key=lambda car: car.id)
        traffic = [(cars[rng.integers(len(cars))], on_the_highway(rng.uniform(-40, 40))) for _ in range(self._n_vehicles)]
        session.spawn_traffic(traffic, int(rng.integers(2**31)))

    def _progress(self) -> tuple[float, str]:
        """The speed along the lane, and why the episode ends, if it does."""
        location, velocity = self._ego.get_location(), self._ego.get_velocity()
        waypoint = self._session.map.get_waypoint(location, project_to_road=False)
        if waypoint is None:
            return 0.0, "off the road"
        near, far = waypoint.next(5.0), waypoint.next(5.1)
        if not (near and far):
            return 0.0, "end of the road"
        lane = far[0].transform.location - near[0].transform.location
        speed = (velocity.x * lane.x + velocity.y * lane.y) / max(math.hypot(lane.x, lane.y), 1e-9)
        if self._ticks % 100 == 0 and math.hypot(velocity.x, velocity.y) < 0.02:
            return speed, "standing still"
        if self._ticks <= 20 and (velocity.z > 1.0 or location.z > 0.5):
            return speed, "thrown at the start"
        return speed, ""
