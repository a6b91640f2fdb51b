# One library for each layer, which links only with those before it.
base = declare_dependency(include_directories: ['.', '../include'], dependencies: plumbing)

format_lib = static_library(
  'format',
  files(
    'format/arena.c',
    'format/convert.c',
    'format/descr.c',
    'format/dtype.c',
    'format/error.c',
    'format/index.c',
    'format/json.c',
    'format/literal.c',
    'format/metadata.c',
    'format/names.c',
    'format/npy_parse.c',
    'format/npy_write.c',
    'format/safetensors_parse.c',
    'format/safetensors_write.c',
    'format/sniff.c',
    'format/tensor.c',
    'format/text.c',
  ),
  c_args: strict,
  dependencies: base,
  gnu_symbol_visibility: 'hidden',
)
format_layer = declare_dependency(link_with: format_lib, dependencies: base)

checkpoint_lib = static_library(
  'checkpoint',
  files(
    'checkpoint/archive.c',
    'checkpoint/checkpoint.c',
    'checkpoint/discover.c',
    'checkpoint/file.c',
    'checkpoint/folder.c',
    'checkpoint/io.c',
    'checkpoint/item.c',
    'checkpoint/layout.c',
    'checkpoint/load.c',
    'checkpoint/npy_file.c',
    'checkpoint/output.c',
    'checkpoint/replace.c',
    'checkpoint/sample.c',
    'checkpoint/swap.c',
    'checkpoint/transpose.c',
    'checkpoint/values.c',
    'checkpoint/view.c',
    'checkpoint/workdir.c',
  ),
  c_args: strict,
  dependencies: format_layer,
  gnu_symbol_visibility: 'hidden',
)
checkpoint_layer = declare_dependency(link_with: checkpoint_lib, dependencies: format_layer)

vfs_lib = static_library(
  'vfs',
  files(
    'vfs/attrs.c',
    'vfs/autosave.c',
    'vfs/blob.c',
    'vfs/changes.c',
    'vfs/content.c',
    'vfs/entries.c',
    'vfs/finish.c',
    'vfs/handle.c',
    'vfs/journal.c',
    'vfs/plan.c',
    'vfs/publish.c',
    'vfs/rebase.c',
    'vfs/record.c',
    'vfs/replay.c',
    'vfs/rescue.c',
    'vfs/resume.c',
    'vfs/session.c',
    'vfs/state.c',
    'vfs/status.c',
    'vfs/tree.c',
    'vfs/vfs.c',
    'vfs/write.c',
  ),
  c_args: strict,
  dependencies: [checkpoint_layer, cjson],
  gnu_symbol_visibility: 'hidden',
)
vfs_layer = declare_dependency(link_with: vfs_lib, dependencies: [checkpoint_layer, cjson])

# libfuse's operations have fixed signatures, with parameters that we do not need.
fuse_lib = static_library(
  'fuse',
  files(
    'fuse/channel.c',
    'fuse/control.c',
    'fuse/daemon.c',
    'fuse/mounts.c',
    'fuse/operations.c',
    'fuse/server.c',
  ),
  c_args: strict + ['-Wno-unused-parameter'],
  dependencies: [vfs_layer, fuse],
  gnu_symbol_visibility: 'hidden',
)
fuse_layer = declare_dependency(link_with: fuse_lib, dependencies: [vfs_layer, fuse])

cli_sources = files(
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
)
api_sources = files('checkpoint/api.c')
