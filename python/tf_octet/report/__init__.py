"""What a conversion did, and where its error comes from."""

from tf_octet.report.build import build_report
from tf_octet.report.report import Report

__all__ = ["Report", "build_report"]
