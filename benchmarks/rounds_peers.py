"""What a user would write for a round of work: `python rounds_peers.py JOB ARGUMENT...`."""

import os
import sys
from pathlib import Path

import cv2
import numpy as np

MEAN, DEVIATION = np.float32([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])


def as_input(file, size):
    picture = cv2.resize(
        cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), size, None, 0, 0, cv2.INTER_AREA
    )
    return ((picture - MEAN) / DEVIATION).transpose(2, 0, 1)


def select(listing, count):
    """The medoids of k-means over DINOv2's class tokens."""
    import torch
    from sklearn.cluster import KMeans
    from transformers import AutoModel

    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    pictures = [as_input(file, (448, 252)) for file in Path(listing).read_text().splitlines()]
    with torch.inference_mode():
        batches = torch.from_numpy(np.stack(pictures)).split(2)
        embeddings = torch.cat([network(batch).pooler_output for batch in batches]).numpy()
    print(KMeans(int(count), random_state=0).fit_transform(embeddings).argmin(0))


def train(folder, classes, epochs, width, height):
    """segmentation-models-pytorch's ResNet-18 U-Net, with no augmentation and no scoring."""
    import segmentation_models_pytorch as smp
    import torch

    folder, size = Path(folder), (int(width), int(height))
    files = sorted((folder / "images").iterdir())

    def small_mask(file):
        mask = cv2.imread(str(folder / "masks" / f"{file.stem}.png"), cv2.IMREAD_GRAYSCALE)
        return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)

    pairs = [(as_input(file, size), small_mask(file)) for file in files]
    network = smp.Unet("resnet18", encoder_weights=None, classes=int(classes))
    optimiser = torch.optim.AdamW(network.to(memory_format=torch.channels_last).parameters())
    for _ in range(int(epochs)):
        for pictures, masks in torch.utils.data.DataLoader(pairs, 6, shuffle=True):
            logits = network(pictures.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, masks.long(), ignore_index=255).backward()
            optimiser.step()


def browse(folder, predicted, database):
    """FiftyOne's own dataset and evaluation of masks that are there already. No App starts."""
    os.environ.update(FIFTYONE_DATABASE_URI=database, FIFTYONE_DO_NOT_TRACK="1")
    import fiftyone as fo

    folder, dataset = Path(folder), fo.Dataset()
    dataset.add_samples(
        fo.Sample(
            str(file),
            truth=fo.Segmentation(mask_path=str(folder / "masks" / f"{file.stem}.png")),
            prediction=fo.Segmentation(mask_path=f"{predicted}/{file.stem}.png"),
        )
        for file in sorted((folder / "images").iterdir())
    )
    dataset.evaluate_segmentations("prediction", "truth", eval_key="run")


if __name__ == "__main__":
    {"select": select, "train": train, "browse": browse}[sys.argv[1]](*sys.argv[2:])
