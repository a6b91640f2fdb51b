project(
  'tensormount',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>= 0.64',
  default_options: ['c_std=c11', 'warning_level=2', 'optimization=3', 'debug=true'],
)

wheel = get_option('wheel')

# Each has the name of its Debian package, so that one message can say all that is missing.
has_compiler = add_languages('c', native: false, required: false)
missing = has_compiler ? [] : ['gcc', 'libc6-dev']
if not find_program('pkg-config', 'pkgconf', required: false).found()
  missing += 'pkg-config'
endif
wanted = {
  'glib-2.0': ['libglib2.0-dev', '>= 2.72'],
  'zlib': ['zlib1g-dev', []],
  'libdeflate': ['libdeflate-dev', []],
  'libcjson': ['libcjson-dev', []],
  'libcurl': ['libcurl4-openssl-dev', []],
  'fuse3': ['libfuse3-dev', '>= 3.14'],
}
# A wheel has no umount helper, which is all that libmount serves.
wanted += wheel ? {} : {'mount': ['libmount-dev', []]}
found = {}
foreach name, package : wanted
  found += {name: dependency(name, version: package[1], method: 'pkg-config', include_type: 'system', required: false)}
  missing += found[name].found() ? [] : package[0]
endforeach
if missing.length() > 0
  error('These packages, by their names in Debian, are missing or too old:', ' '.join(missing))
endif

cc = meson.get_compiler('c')
add_project_arguments(
  '-ffp-contract=off', # A fused multiply-add would change the last bit of decoded weights.
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_72',
  '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_72',
  '-DTM_VERSION="@0@"'.format(meson.project_version()),
  wheel ? '-DTM_NO_HELPER' : [],
  language: 'c',
)

strict = ['-Wconversion', '-Wshadow', '-Wmissing-prototypes', '-Wvla', '-Wformat=2']
plumbing = [found['glib-2.0'], found['zlib'], found['libdeflate'], dependency('threads'), cc.find_library('m')]
# libcurl is loaded when it is needed, so only its headers count.
plumbing += [found['libcurl'].partial_dependency(compile_args: true, includes: true), cc.find_library('dl')]
cjson = found['libcjson']
libmount = found.get('mount', [])
fuse = found['fuse3']

subdir('src')

executable('tensormount', dependencies: program, install: true)

if wheel or get_option('tests')
  subdir('python/tensormount')
endif
if wheel
  subdir_done()
endif

library = shared_library('tensormount', dependencies: api, version: '1.1.0', install: true)
install_headers('include/tensormount/tensormount.h', subdir: 'tensormount')
import('pkgconfig').generate(
  name: 'tensormount',
  description: 'Read and edit model checkpoints without loading them',
  libraries: ['-L${libdir}', '-ltensormount'],
)

subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
