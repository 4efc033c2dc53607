"""Changes of colour and image quality, on (H, W, 3) uint8 RGB arrays."""

import numpy as np

from handrot._opencv import cv2

INFRARED_SHARE, TINTED_SHARE = 0.25, 0.3  # of the grey views
TINT_DEVIATIONS, SEPIA_SHARE = (0.04, 0.3), 0.4
DARK_SHARE = 0.05
JPEG_ZOOMS = (0.9, 1.3)
DEFOCUS_SHARE = 0.05
MOTION_BLUR_SHARE = 0.06
NOISE_SHARE = 0.08
LUMA = np.array([0.299, 0.587, 0.114])


def recolour(image: np.ndarray, random: np.random.Generator, grey_share: float) -> np.ndarray:
    """Vary saturation, white balance, exposure and gamma."""
    is_grey = random.random() < grey_share
    saturation = 0.0 if is_grey else random.uniform(0.6, 1.4)
    mixing = saturation * np.eye(3) + (1 - saturation) * LUMA
    if not is_grey:
        mixing *= random.uniform(0.9, 1.1, (3, 1))
    elif random.random() < INFRARED_SHARE:
        # An infrared camera sees skin much as the red channel does.
        mixing += random.random() * ([1, 0, 0] - LUMA)
    if is_grey and random.random() < TINTED_SHARE:
        mixing *= random_tint(random)

    levels = np.arange(256) / 255 * random.uniform(0.65, 1.3) + random.uniform(-0.05, 0.06)
    levels = levels.clip(0, 1) ** np.exp(random.uniform(-0.35, 0.35))
    if random.random() < DARK_SHARE:
        levels *= random.uniform(0.15, 0.5)
    return cv2.LUT(cv2.transform(image, mixing), np.rint(levels * 255).astype(np.uint8))


def random_tint(random: np.random.Generator) -> np.ndarray:
    """(3, 1) gains. Sepia prints and night cameras have one hue, which says nothing about skin."""
    gains = np.exp(random.normal(0, random.uniform(*TINT_DEVIATIONS), (3, 1)))
    if random.random() < SEPIA_SHARE:
        gains = -np.sort(-gains, 0)
    return gains / gains.mean()


def degrade(image: np.ndarray, random: np.random.Generator, jpeg_share: float) -> np.ndarray:
    """Blur, sensor noise and JPEG artefacts, in the order a camera adds them."""
    if random.random() < DEFOCUS_SHARE:
        image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.6, 1.4))
    if random.random() < MOTION_BLUR_SHARE:
        image = motion_blur(image, random.uniform(3, 9), random.uniform(0, np.pi))
    if random.random() < NOISE_SHARE:
        gain = random.uniform(2, 14) / 128
        noise = random.bit_generator.random_raw(image.size // 8 + 1).view(np.uint8)[: image.size]
        image = cv2.addWeighted(image, 1, noise.reshape(image.shape), gain, -127.5 * gain)
    if random.random() < jpeg_share:
        # At another size, or the blocks would always line up with the network's cells.
        height, width = image.shape[:2]
        zoom = random.uniform(*JPEG_ZOOMS)
        stored = cv2.resize(image, (round(width * zoom), round(height * zoom)))
        image = cv2.resize(compress_jpeg(stored, int(random.integers(10, 40))), (width, height))
    return image


def motion_blur(image: np.ndarray, length: float, radians: float) -> np.ndarray:
    radius = int(np.ceil(length / 2))
    steps = np.linspace(-length / 2, length / 2, 32)
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    rows, columns = (np.rint(radius + steps * f(radians)).astype(int) for f in (np.sin, np.cos))
    np.add.at(kernel, (rows, columns), 1 / len(steps))
    return cv2.filter2D(image, -1, kernel)


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
