"""OpenCV, with an import error that names the fix."""

try:
    import cv2
except ImportError as error:
    raise ImportError(
        f"OpenCV failed to load ({error}). On a server without a desktop, install its libraries "
        "(apt-get install libgl1 libglib2.0-0), or replace opencv-python with "
        "opencv-python-headless."
    ) from error

__all__ = ["cv2"]
