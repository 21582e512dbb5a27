"""Mamba's selective scan as one differentiable torch operator."""

from lapdata.models.scan.operator import selective_scan

__all__ = ["selective_scan"]
