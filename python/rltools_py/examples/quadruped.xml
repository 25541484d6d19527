<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" damping="0.6" armature="0.01"/>
    <geom contype="0" conaffinity="0" rgba="0.85 0.55 0.2 1"/>
    <position kp="30" forcerange="-20 20" inheritrange="1"/>
    <default class="foot">
      <geom pos="0 0 -0.18" size="0.022" mass="0.05" conaffinity="1" rgba="0.2 0.2 0.2 1"/>
    </default>
  </default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.6 0.6 0.6" rgb2="0.8 0.8 0.8" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="2 2" texuniform="true"/>
  </asset>
  <worldbody>
    <light pos="0 0 3" directional="true"/>
    <geom type="plane" size="0 0 1" contype="1" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.29">
      <freejoint/>
      <camera name="side" mode="trackcom" pos="0 -1.1 0.3" xyaxes="1 0 0 0 0.3 1"/>
      <geom type="box" size="0.2 0.08 0.04" mass="4"/>
      <body name="front_right_hip" pos="0.18 -0.12 0">
        <joint name="front_right_hip" axis="1 0 0" range="-0.7 0.7"/>
        <geom size="0.035" mass="0.4"/>
        <body name="front_right_thigh">
          <joint name="front_right_thigh" range="-0.5 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.02" mass="0.5"/>
          <body name="front_right_calf" pos="0 0 -0.18">
            <joint name="front_right_calf" range="-2.6 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.012" mass="0.15"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_left_hip" pos="0.18 0.12 0">
        <joint name="front_left_hip" axis="1 0 0" range="-0.7 0.7"/>
        <geom size="0.035" mass="0.4"/>
        <body name="front_left_thigh">
          <joint name="front_left_thigh" range="-0.5 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.02" mass="0.5"/>
          <body name="front_left_calf" pos="0 0 -0.18">
            <joint name="front_left_calf" range="-2.6 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.012" mass="0.15"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.18 -0.12 0">
        <joint name="rear_right_hip" axis="1 0 0" range="-0.7 0.7"/>
        <geom size="0.035" mass="0.4"/>
        <body name="rear_right_thigh">
          <joint name="rear_right_thigh" range="-0.5 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.02" mass="0.5"/>
          <body name="rear_right_calf" pos="0 0 -0.18">
            <joint name="rear_right_calf" range="-2.6 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.012" mass="0.15"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.18 0.12 0">
        <joint name="rear_left_hip" axis="1 0 0" range="-0.7 0.7"/>
        <geom size="0.035" mass="0.4"/>
        <body name="rear_left_thigh">
          <joint name="rear_left_thigh" range="-0.5 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.02" mass="0.5"/>
          <body name="rear_left_calf" pos="0 0 -0.18">
            <joint name="rear_left_calf" range="-2.6 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.012" mass="0.15"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="front_right_hip"/>
    <position joint="front_right_thigh"/>
    <position joint="front_right_calf"/>
    <position joint="front_left_hip"/>
    <position joint="front_left_thigh"/>
    <position joint="front_left_calf"/>
    <position joint="rear_right_hip"/>
    <position joint="rear_right_thigh"/>
    <position joint="rear_right_calf"/>
    <position joint="rear_left_hip"/>
    <position joint="rear_left_thigh"/>
    <position joint="rear_left_calf"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.29 1 0 0 0 0 0.8 -1.5 0 0.8 -1.5 0 0.8 -1.5 0 0.8 -1.5" ctrl="0 0.8 -1.5 0 0.8 -1.5 0 0.8 -1.5 0 0.8 -1.5"/>
  </keyframe>
</mujoco>
