"""Draws lit, textured meshes off screen. Space is in metres: x right, y down and z away."""

from dataclasses import dataclass

import moderngl
import numpy as np

from handrot._opencv import cv2

SIZE = 288
MOST_SPHERES = 96
# Shadows and ambient occlusion come from spheres that stand in for the fingers and the palm.
_VERTEX_SHADER = f"""
#version 330
uniform vec4 spheres[{MOST_SPHERES}];
uniform int sphere_count;
uniform vec3 light;
uniform float half_side, distance, softness;
in vec3 position, normal;
in vec2 uv;
out vec3 place, facing;
out vec2 texel, shade;
void main() {{
    shade = vec2(1);
    for (int i = 0; i < sphere_count; i++) {{
        vec3 to = spheres[i].xyz - position;
        float radius = spheres[i].w, gap = length(to), along = dot(to, light);
        float above = dot(to, normal);
        shade.x *= 1 - 0.55 * clamp(above / gap, 0, 1) * min(1, radius * radius / (gap * gap));
        if (along > 0 && above > -0.4 * radius)
            shade.y = min(shade.y, smoothstep(
                -softness * along, softness * along, length(to - along * light) - radius));
    }}
    place = position;
    facing = normal;
    texel = uv;
    float w = 1 + position.z / distance;
    gl_Position = vec4(position.xy / half_side, position.z * 0.5, w);
}}
"""
_FRAGMENT_SHADER = """
#version 330
uniform sampler2D albedo, bumps;
uniform vec3 light, fill, light_colour, fill_colour, ambient, tint, glow;
uniform float relief, gloss;
in vec3 place, facing;
in vec2 texel, shade;
out vec4 colour;
void main() {
    vec3 n = normalize(facing), dx = dFdx(place), dy = dFdy(place);
    vec2 ux = dFdx(texel), uy = dFdy(texel), bump = texture(bumps, texel).xy * 2 - 1;
    vec3 u = cross(dy, n) * ux.x + cross(n, dx) * uy.x;
    vec3 v = cross(dy, n) * ux.y + cross(n, dx) * uy.y;
    n = normalize(n + relief * (bump.y * v - bump.x * u) / (max(length(u), length(v)) + 1e-20));
    vec3 direct = max((dot(n, light) + glow) / (1 + glow), 0) * shade.y * light_colour;
    vec3 soft = (ambient * (0.75 - 0.25 * n.z) + max(dot(n, fill), 0) * fill_colour)
        * pow(vec3(shade.x), 1.2 - glow);
    float shine = gloss * shade.y * pow(max(dot(n, normalize(light - vec3(0, 0, 1))), 0), 24);
    vec3 base = pow(texture(albedo, texel).rgb * tint, vec3(2.2));
    colour = vec4(pow(base * (direct + soft) + shine * light_colour, vec3(1 / 2.2)), 1);
}
"""


@dataclass
class Mesh:
    vertices: np.ndarray
    normals: np.ndarray
    uv: np.ndarray
    triangles: np.ndarray
    texture: moderngl.Texture
    tint: np.ndarray
    relief: float = 0
    gloss: float = 0.03
    glow: tuple = (0.05, 0.05, 0.05)
    """How far each colour of light creeps round the surface, as red does in skin."""


class Renderer:
    def __init__(self, bumps):
        self.context = moderngl.create_standalone_context(backend="egl")
        self.context.gc_mode = "auto"
        self.context.enable(moderngl.DEPTH_TEST)
        self.program = self.context.program(_VERTEX_SHADER, _FRAGMENT_SHADER)
        self.frame = self.context.simple_framebuffer((SIZE, SIZE), 4)
        self.bumps = self.texture(bumps)
        self.program["bumps"] = 1

    def texture(self, rgb):
        texture = self.context.texture(rgb.shape[1::-1], 3, rgb.tobytes(), alignment=1)
        texture.build_mipmaps()
        return texture

    def draw(self, meshes, spheres, background, **uniforms):
        """The meshes over an RGB background, which they also darken a little."""
        self.frame.use()
        self.frame.clear()
        self.bumps.use(1)
        self.program["spheres"].write(np.resize(spheres, (MOST_SPHERES, 4)).astype("f4"))
        for name, value in (uniforms | {"sphere_count": len(spheres)}).items():
            self.program[name] = value
        for mesh in meshes:
            for name in ("tint", "relief", "gloss", "glow"):
                self.program[name] = getattr(mesh, name)
            mesh.texture.use(0)
            columns = self.context.buffer(
                np.hstack([mesh.vertices, mesh.normals, mesh.uv], dtype="f4")
            )
            indices = self.context.buffer(mesh.triangles.astype("i4"))
            layout = [(columns, "3f 3f 2f", "position", "normal", "uv")]
            self.context.vertex_array(self.program, layout, indices).render()
        rgba = np.frombuffer(self.frame.read(components=4), np.uint8).reshape(SIZE, SIZE, 4)
        rgb, cover = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgba[..., 3]
        shift = np.float32([[1, 0, -14 * uniforms["light"][0]], [0, 1, -14 * uniforms["light"][1]]])
        shadow = cv2.blur(cv2.warpAffine(cover, shift, (SIZE, SIZE)), (15, 15))
        lit = cv2.cvtColor(
            cv2.convertScaleAbs(shadow, alpha=-uniforms["softness"], beta=255), cv2.COLOR_GRAY2RGB
        )
        return cv2.copyTo(rgb, cover, cv2.multiply(background, lit, scale=1 / 255))


def tube(centers, radii, axes, around=20):
    """Vertices, normals, uv and triangles of rings with (rings, 2) radii along (2, 3) axes."""
    turns = np.linspace(0, 2 * np.pi, around)
    circle = np.column_stack([np.cos(turns), np.sin(turns)])
    rings = centers[:, None] + (radii[:, None] * circle) @ axes
    normals = np.cross(np.gradient(rings, axis=1), np.gradient(rings, axis=0))
    normals *= np.sign((normals * (circle @ axes)).sum())
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-20
    uv = np.stack(np.meshgrid(np.linspace(0, 1, around), np.linspace(0, 1, len(centers))), -1)
    corner = np.arange(len(centers) * around).reshape(-1, around)[:-1, :-1].reshape(-1, 1)
    triangles = (corner + np.array([0, 1, around, 1, around + 1, around])).reshape(-1, 3)
    return rings.reshape(-1, 3), normals.reshape(-1, 3), uv.reshape(-1, 2), triangles
