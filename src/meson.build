# The layers, each of which uses only those before it. scripts/layers.py reads their order here.
sources = {
  'format': files(
    'format/arena.c',
    'format/convert.c',
    'format/dtype.c',
    'format/error.c',
    'format/json.c',
    'format/metadata.c',
    'format/names.c',
    'format/npy/descr.c',
    'format/npy/literal.c',
    'format/npy/parse.c',
    'format/npy/write.c',
    'format/ranges.c',
    'format/safetensors/frame.c',
    'format/safetensors/index.c',
    'format/safetensors/parse.c',
    'format/safetensors/write.c',
    'format/sniff.c',
    'format/sum.c',
    'format/tensor.c',
    'format/text.c',
  ),
  'io': files(
    'io/file.c',
    'io/io.c',
    'io/log.c',
    'io/sample.c',
    'io/say.c',
    'io/workdir.c',
  ),
  'tensor': files(
    'tensor/encoding.c',
    'tensor/encodings/strided.c',
    'tensor/encodings/swapped.c',
    'tensor/npy_file.c',
    'tensor/payload.c',
    'tensor/transpose.c',
    'tensor/values.c',
    'tensor/view.c',
  ),
  'source': files(
    'source/checkpoint.c',
    'source/discover.c',
    'source/formats/safetensors.c',
    'source/load.c',
    'source/open.c',
    'source/table.c',
  ),
  'output': files(
    'output/claims.c',
    'output/copy.c',
    'output/image.c',
    'output/item.c',
    'output/layout.c',
    'output/model_folder.c',
    'output/output.c',
    'output/replace.c',
    'output/swap.c',
    'output/swap_v1.c',
  ),
  'stage': files(
    'stage/blob.c',
    'stage/journal.c',
    'stage/record.c',
    'stage/replay.c',
    'stage/rescue.c',
    'stage/stage.c',
    'stage/sync.c',
    'stage/verify.c',
  ),
  'vfs': files(
    'vfs/attrs.c',
    'vfs/content.c',
    'vfs/core.c',
    'vfs/entries.c',
    'vfs/gate.c',
    'vfs/handle.c',
    'vfs/open.c',
    'vfs/origin.c',
    'vfs/recorder.c',
    'vfs/removed.c',
    'vfs/restage.c',
    'vfs/resume.c',
    'vfs/tree.c',
    'vfs/whole.c',
    'vfs/write.c',
  ),
  'publish': files(
    'publish/autosave.c',
    'publish/changes.c',
    'publish/finish.c',
    'publish/plan.c',
    'publish/publisher.c',
    'publish/rebase.c',
    'publish/report.c',
    'publish/session.c',
    'publish/start.c',
    'publish/status.c',
  ),
  'control': files(
    'control/channel.c',
    'control/mounts.c',
    'control/utab.c',
  ),
  'fuse': files(
    'fuse/control.c',
    'fuse/daemon.c',
    'fuse/operations.c',
    'fuse/point.c',
    'fuse/server.c',
    'fuse/sync.c',
  ),
  'api': files(
    'api/api.c',
  ),
  'cli': files(
    'cli/check.c',
    'cli/diff.c',
    'cli/extract.c',
    'cli/inputs.c',
    'cli/ls.c',
    'cli/main.c',
    'cli/mount.c',
    'cli/options.c',
    'cli/pack.c',
    'cli/remote.c',
    'cli/source.c',
    'cli/terminal.c',
  ),
}

base = declare_dependency(include_directories: ['.', '../include'], dependencies: plumbing)

# All that the C library needs.
reading_lib = static_library(
  'reading',
  sources['format'] + sources['io'] + sources['tensor'] + sources['source'],
  c_args: strict,
  dependencies: base,
  gnu_symbol_visibility: 'hidden',
)
reading = declare_dependency(link_with: reading_lib, dependencies: base)

# A mount without FUSE.
writing_lib = static_library(
  'writing',
  sources['output'] + sources['stage'] + sources['vfs'] + sources['publish'],
  c_args: strict,
  dependencies: [reading, cjson],
  gnu_symbol_visibility: 'hidden',
)
writing = declare_dependency(link_with: writing_lib, dependencies: [reading, cjson])

# libfuse's operations have fixed signatures, with parameters that we do not need.
serving_lib = static_library(
  'serving',
  sources['control'] + sources['fuse'],
  c_args: strict + ['-Wno-unused-parameter'],
  dependencies: [writing, fuse, libmount],
  gnu_symbol_visibility: 'hidden',
)
serving = declare_dependency(link_with: serving_lib, dependencies: [writing, fuse, libmount])
