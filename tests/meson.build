check = dependency('check', include_type: 'system')
foreach name : ['api', 'convert', 'digest', 'header', 'image', 'names', 'npy', 'payload', 'ranges', 'transpose']
  test(
    name,
    executable(
      'test_' + name,
      ['unit/test_@0@.c'.format(name), 'unit/main.c'],
      dependencies: [writing, check],
      link_with: library,
    ),
    timeout: 120,
  )
endforeach

# The linker sends these calls of our own code through harness/faults.c.
wrapped = []
foreach call : [
  'close', 'copy_file_range', 'fallocate64', 'fstat64', 'fsync', 'ftruncate64', 'ioctl', 'link', 'lstat64',
  'mkdir', 'mmap64', 'open64', 'pread64', 'pwrite64', 'rename', 'rmdir', 'stat64', 'syncfs',
  'tm_pile_threshold', 'truncate64', 'unlink', 'write',
]
  wrapped += '-Wl,--wrap=' + call
endforeach
executable('driver', 'harness/driver.c', 'harness/faults.c', dependencies: writing, link_args: wrapped)
executable('tensormount-faulty', 'harness/faults.c', dependencies: program, link_args: wrapped)
shared_library(
  'tensormount-faulty',
  ['harness/faults.c', '../python/tensormount/capsule.c'],
  dependencies: api,
  link_args: wrapped,
)
executable('probe', 'bench/probe.c', dependencies: fuse)

if get_option('fuzz')
  foreach name : ['header', 'index', 'journal', 'names', 'npy']
    executable('fuzz_' + name, 'fuzz/@0@.c'.format(name), dependencies: writing, link_args: '-fsanitize=fuzzer')
  endforeach
  foreach name : ['dcp', 'gguf', 'pickle', 'tar', 'zip']
    executable('fuzz_' + name, 'fuzz/source.c', dependencies: writing, link_args: '-fsanitize=fuzzer')
  endforeach
endif
