"""Remove the grain from a phone's photograph that was taken in dim light."""

import subprocess
import sys

import numpy as np
import pillow_heif
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_image

# A stand-in for your own file: a photograph by danielbuechele (CC BY 2.0), with noise that grows
# with the light and is smeared over neighbouring pixels, as a camera's is.
clean = load_sample_image("china.jpg")[60:330, 60:420]
grain = gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), (0.6, 0.6, 0))
noisy = np.uint8((clean + grain * 3 * np.sqrt(clean + 40.0)).clip(0, 255))
pillow_heif.from_pillow(Image.fromarray(noisy)).save("IMG_0001.heic", quality=70)

# mixtura restore IMG_0001.heic restored.heic --sheet phone.jpg
arguments = ["IMG_0001.heic", "restored.heic", "--sheet", "phone.jpg", "--overwrite"]
subprocess.run([sys.executable, "-m", "mixtura", "restore", *arguments], check=True)

restored = np.asarray(pillow_heif.open_heif("restored.heic"))
errors = [np.sqrt(np.mean((image - clean.astype(float)) ** 2)) for image in (noisy, restored)]
print("error in levels: {:.1f} before, {:.1f} after".format(*errors))
