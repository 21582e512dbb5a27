"""Other ways to carry a mask. As a command, SAM's tracker: `MASK FIRST_PICTURE NEXT...`."""

import sys
from itertools import pairwise

import cv2
import numpy as np

_SAM = "facebook/sam2.1-hiera-tiny"


class Flow:
    """Chained DIS optical flow at half size. `kept` numbers the pictures that get a mask."""

    def __init__(self, pictures, kept) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._grid = np.dstack(np.indices(pictures[0].shape, np.float32)[::-1])
        self._origins = {}
        for place, (first, last) in enumerate(pairwise(kept)):
            between = pictures[first : last + 1]
            self._origins[place, place + 1] = self._chained(between)
            self._origins[place + 1, place] = self._chained(between[::-1])

    @staticmethod
    def prepared(picture):
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    def _chained(self, pictures):
        """Where each pixel of the last picture was in the first."""
        origin = self._grid
        for before, after in pairwise(pictures):
            origin = _moved(origin, self._grid + self._dis.calc(after, before, None))
        return origin

    def carry(self, mask, start, steps):
        found, small = {}, self._grid.shape[1::-1]
        for way in (1, -1):
            share = cv2.resize(mask.astype(np.float32), small, interpolation=cv2.INTER_AREA)
            for step in pairwise(range(start, start + way * (steps + 1), way)):
                if step in self._origins:
                    share = _moved(share, self._origins[step])
                    found[step[1]] = cv2.resize(share, mask.shape[::-1]) > 0.5
        return found


def _moved(values, origin):
    return cv2.remap(values, origin, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def load_sam():
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    return Sam2VideoModel.from_pretrained(_SAM).eval(), Sam2VideoProcessor.from_pretrained(_SAM)


def track_with_sam(sam, mask, pictures):
    """A mask for each picture after the first, which `mask` belongs to."""
    model, processor = sam
    session = processor.init_video_session(video=list(pictures))
    processor.add_inputs_to_inference_session(session, 0, obj_ids=1, input_masks=mask)
    for output in model.propagate_in_video_iterator(session, start_frame_idx=0):
        if output.frame_idx:
            [masks] = processor.post_process_masks([output.pred_masks], [mask.shape])
            yield masks[0, 0].numpy()


if __name__ == "__main__":
    mask_file, *files = sys.argv[1:]
    given = [cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in files]
    list(track_with_sam(load_sam(), cv2.imread(mask_file, cv2.IMREAD_GRAYSCALE) > 0, given))
