"""Allegro joint angles for the right hand in an episode: python retarget.py EXPORT dex-urdf/robots/hands"""

import sys

import numpy as np
import pyarrow.parquet as pq
from dex_retargeting.constants import HandType, RetargetingType, RobotName, get_default_config_path
from dex_retargeting.retargeting_config import RetargetingConfig
from scipy.spatial.transform import Rotation

RetargetingConfig.set_default_urdf_dir(sys.argv[2])
config = get_default_config_path(RobotName.allegro, RetargetingType.vector, HandType.right)
robot = RetargetingConfig.load_from_file(config).build()
origins, targets = robot.optimizer.target_link_human_indices
for frame in pq.read_table(f"{sys.argv[1]}/data", filters=[("episode_index", "==", 0)]).to_pylist():
    if frame["observation.present"][1]:
        joints = np.reshape(frame["observation.joints.camera"], (2, 21, 3))[1]
        wrist = Rotation.from_quat(frame["observation.wrists.camera"][10:])
        angles = robot.retarget(wrist.apply(joints[targets] - joints[origins], inverse=True))
        print(f"{frame['timestamp']:.3f}", *angles.round(3))
