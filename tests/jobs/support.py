from pathlib import Path


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode())


def numbered(name, lines=60):
    """A file in which each line says its number."""
    return "".join(f"{name}_{number} = {number}\n" for number in range(1, lines + 1))
