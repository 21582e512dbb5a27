from lapdata.domain.label_map import LabelMap
from lapdata.formats.readers import finish_reading, list_readings


def read_source(source, format, classes, root, encoding=None):
    """Each picture of one source, or why it cannot be used."""
    labels = classes if isinstance(classes, LabelMap) else LabelMap(classes)
    return list(map(finish_reading, list_readings(source, format, labels, root, encoding)))
