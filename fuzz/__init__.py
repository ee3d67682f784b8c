from fuzz import programs, readers

FUZZERS = {
    "descriptors": programs.DESCRIPTORS,
    "functions": programs.FUNCTIONS,
    "tiles": programs.TILES,
    "json": readers.JSON,
    "ptx": readers.PTX,
    "amdgcn": readers.AMDGCN,
}
