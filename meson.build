project(
  'tensormount',
  'c',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'optimization=3', 'debug=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-ffp-contract=off', # A fused multiply-add would change the last bit of decoded weights.
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_72',
  '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_72',
  '-DTM_VERSION="@0@"'.format(meson.project_version()),
  language: 'c',
)

strict = ['-Wconversion', '-Wshadow', '-Wmissing-prototypes', '-Wvla', '-Wformat=2']
plumbing = [
  dependency('glib-2.0', version: '>= 2.72', include_type: 'system'),
  dependency('threads'),
  dependency('zlib', include_type: 'system'),
  dependency('libdeflate', include_type: 'system'),
  cc.find_library('m'),
]
cjson = dependency('libcjson', include_type: 'system')
libmount = dependency('mount', include_type: 'system')
fuse = dependency('fuse3', version: '>= 3.14', include_type: 'system')

subdir('src')

executable('tensormount', dependencies: program, install: true)

library = shared_library('tensormount', dependencies: api, version: '1.1.0', install: true)
install_headers('include/tensormount/tensormount.h', subdir: 'tensormount')
import('pkgconfig').generate(
  name: 'tensormount',
  description: 'Read model checkpoints without loading them',
  libraries: ['-L${libdir}', '-ltensormount'],
)

subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
