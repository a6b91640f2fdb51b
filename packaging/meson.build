scdoc = find_program('scdoc', required: get_option('man'))
if scdoc.found()
  custom_target(
    'tensormount.1',
    input: 'tensormount.1.scd',
    output: 'tensormount.1',
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endif

install_data(
  'tensormount.bash',
  rename: 'tensormount',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
install_data('_tensormount', install_dir: get_option('datadir') / 'zsh/site-functions')

# A prefix of the user's own gets no helper, as umount would not find it there.
helperdir = get_option('helperdir')
if helperdir == 'auto'
  sbin = import('fs').is_symlink('/sbin') ? '/usr/sbin' : '/sbin'
  helperdir = get_option('prefix') in ['/usr', '/usr/local'] ? sbin : ''
endif
if helperdir != ''
  configure_file(
    input: 'umount.fuse.tensormount.in',
    output: 'umount.fuse.tensormount',
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: helperdir,
    install_mode: 'rwxr-xr-x',
  )
endif
