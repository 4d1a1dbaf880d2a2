"""What a detector or a segmenter finds in a picture, or should: boxes, or a mask.

Places are counted in shares of the picture's width and height, from its top left corner, so they
stay the same when it is resized. A `Motion` takes them from one picture to another.
"""

from rcjax.data.regions.boxes import Boxes
from rcjax.data.regions.mask import Mask

Regions = Boxes | Mask
