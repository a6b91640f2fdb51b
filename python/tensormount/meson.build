# The package, whole, so that the tests can import it from the build folder. It has its own copy of the program,
# as pip puts the one for the PATH in a place that depends on its options.
modules = [
  '__init__.py',
  '_calls.py',
  '_checkpoint.py',
  '_commands.py',
  '_dlpack.py',
  '_edit.py',
  '_library.py',
  '_mount.py',
  '_options.py',
  '_tensor.py',
  '_values.py',
  'py.typed',
]
foreach module : modules
  import('fs').copyfile(module)
endforeach

place = {}
if wheel
  python = import('python').find_installation(pure: false)
  python.install_sources(modules, subdir: 'tensormount')
  place = {'install': true, 'install_dir': python.get_install_dir() / 'tensormount'}
endif
shared_library('tensormount', 'capsule.c', c_args: strict, dependencies: api, kwargs: place)
executable('tensormount', dependencies: program, kwargs: place)
