tensormount(1)

# NAME

tensormount - mount model checkpoints as folders of .npy files

# SYNOPSIS

*tensormount* [_OPTIONS_] [_SOURCE_...] _MOUNTPOINT_

*tensormount* _COMMAND_ [_OPTIONS_] _ARGUMENT_...

# DESCRIPTION

Mounts a checkpoint so that each tensor is a file _NAME_.npy, read straight from
the source. A _SOURCE_ is a SafeTensors, PyTorch, GGUF or .npz file, an index of
shards, or the folder of a model or of a training checkpoint. No pickle is
executed, and outputs are SafeTensors. The metadata is the file \_\_metadata\_\_.json. BF16, FP8, F4 and GGUF's blocks are shown
as float32, exactly. Separate scales are applied only with *--dequantize*.

A _SOURCE_ may be remote: *hf://*_NS_/_NAME_[@_REVISION_][/_PATH_] on the Hugging Face
Hub, or the URL of a checkpoint or an index. Only what is read is fetched.

With *--output* the folder can be changed with ordinary tools. Changes are staged
on disk beside the output, and _published_ by writing a new archive and renaming
it into place, on *commit* and on any unmount. Autosave, *sync* _MOUNTPOINT_,
SIGINT, SIGTERM and SIGHUP publish only to a new output, or additions. After a
crash, or a signal that published nothing, the same mount command resumes.

The unlisted folder _MOUNTPOINT_/.model is the model that publishing would write
at this moment. Loaders can load it, and with a folder output its config and other
companions can be edited. A mount point given as a _SOURCE_ means that folder.

# COMMANDS

*tensormount commit* [*--json*] _MOUNTPOINT_
	Publish now, wait, and print what changed.

*tensormount unmount* [*--discard*] _MOUNTPOINT_
	Publish, unmount, and wait for the daemon to end. If publishing fails, the
	mount stays up.

*tensormount status* [*--json*] _MOUNTPOINT_
	Show the sources, the output, pending changes, and refused files.

The rest need no FUSE.

*tensormount ls* [*--summary*] [*--stats*] _SOURCE_ [_GLOB_...]
	List tensors, and totals by type.

*tensormount cat* _SOURCE_ _TENSOR_
	Write one tensor as a .npy file to standard output.

*tensormount extract* _SOURCE_ _DIR_ [_GLOB_...]
	Write the files that a mount would show into _DIR_.

*tensormount pack* *--output* _OUT_ _INPUT_...
	Convert or combine .npy files, folders of them and checkpoints into one output.

*tensormount check* [*--json*] _SOURCE_
	Report damage, configs that are not JSON, weights that do not fit their
	config, and tensors that hold NaN or Inf.

*tensormount diff* [*--map*] _A_ _B_ [_GLOB_...]
	Report differences in tensors, types, shapes, values and metadata, and renames.

# OPTIONS

Options may stand anywhere. *tensormount* _COMMAND_ *-h* lists those of a command.

## Choosing tensors

*--include* _GLOB_, *--exclude* _GLOB_
	Take only the source's tensors that match, or leave them out. Both may be
	repeated, and an exclusion wins.

*--rename* _REGEX_=_TEXT_
	Then replace each match in a name; \\1 is a group. May be repeated.

*--unwrap* _KEY_
	Take the tensors under _KEY_ of a training checkpoint, without that prefix.
	auto finds the model, and is implied for a model folder; none declines that.

*--metadata* _GLOB_
	Take the strings of a PyTorch pickle whose keys match as metadata. They can
	hold paths and tokens, so by default only its numbers are. May be repeated.

*--salvage*
	Use the intact tensors of a truncated source, and skip missing shards.

## Computing values

*--dequantize*
	Show each quantized weight and its scales as one float32 tensor, under the
	name that the unquantized model has. A scheme, a setting or a scale that is
	unknown or ambiguous is refused.

*--lora* _PATH_[:_STRENGTH_]
	Merge an adapter of PEFT, diffusers or kohya, as its tensors are read. May be
	repeated.

*--merge* _METHOD_
	Merge the values of the sources by linear, slerp, task or ties.

*--base* _PATH_
	For task and ties: the model that the sources were tuned from.

*--weights* _A_,_B_,...
	One for each source. For slerp, one from 0 (the first) to 1 (the second).

*--density* _D_
	For ties: the share of each difference to keep.

## Writing

*-O*, *--output* _PATH_
	Publish to _PATH_, and make the mount writable. An existing output that is
	the source, or is given with no source, is continued in place. A _PATH_ that
	ends in / is a model folder.

*--cast* [_GLOB_=]_TYPE_
	F32, F16 or BF16: store F64, F32, F16 and BF16 tensors so. keep: leave them,
	and round a replacement to the type that it replaces. May be repeated, and the
	last that matches wins. Without _GLOB_ it spares the scales of quantized
	weights and the routers of experts, and sets the dtype in a model folder's
	config.json. An overflow fails.

*--max-shard-size* _SIZE_
	Write a model folder with shards of at most _SIZE_, such as 5GB or 512MiB.

*--companion* _GLOB_
	Take the files and folders with these paths in the source along into a model
	folder, besides its configs, tokenizer, code and README. May be repeated.

*--replace*
	Let a later input of *pack* replace the tensors of an earlier one.

*--reflink*
	Give up the canonical layout, so that the output shares unchanged blocks with
	the source on XFS and btrfs.

*--force*
	Replace an existing output that is not the source; let *extract* overwrite.
	In place, allow *--include* and a result with no tensors.

*--dry-run*
	For *pack*: print the summary, the files and their sizes, and write nothing.

*--no-autosave*
	Publish only when asked, or at unmount.

*--discard*
	Drop what is unpublished.

## Tensors as .npy files

*--tree*
	Split tensor names on "." into folders.

*--raw*
	Show the stored bits of the types that NumPy lacks.

*--align* _N_
	Start each .npy payload at a multiple of _N_, a power of two from 64 to 65536.

## Listing and comparing

*--summary*
	Fit the model on one screen: names that differ only in numbers share a row.

*--stats*
	Add min, max, mean, standard deviation, and counts of NaN and Inf.

*--histogram*
	Draw the distribution of each tensor's finite values.

*--map*
	Draw where the two differ, with layers down and kinds of tensor across.

*--plot* _FILE_.svg
	Write that map as a picture.

*--top* _N_
	Of the changed tensors, print the _N_ with the largest relative error.

*--atol* _X_, *--rtol* _X_
	Take values for equal as numpy.allclose does. One that is not given is 0.

## The daemon

*-f*, *--foreground*
	Do not become a daemon.

*-d*, *--debug*
	Print every FUSE request. Implies *-f*.

*-s*, *--single-thread*
	Serve one request at a time.

## General

*--json*
	Print JSON.

*--threads* _N_
	Compute with at most _N_ threads, and not one for each core. Results are the same.

*-o*, *--options* _NAME_[=_VALUE_],...
	Any option above, or one of *mount.fuse3*(8) such as allow_other.

*-h*, *--help*
	Print the help.

*-V*, *--version*
	Print the version.

# EXIT STATUS

*0*
	Done.

*1*
	Failed. For *diff*, the checkpoints differ; for *check*, there are problems.

*2*
	Wrong usage. For *diff*, any trouble.

*3*
	Published, but not whole: files were left out, or the weights do not fit their
	config. Or a signal left the changes unpublished.

# ENVIRONMENT

*HF_TOKEN*, *HF_ENDPOINT*, *HF_HOME*, *HF_HUB_CACHE*, *HF_HUB_OFFLINE*
	For a remote source, these and the variables for timeouts, proxies and
	certificates mean what they mean to huggingface_hub.

*TENSORMOUNT_RETRIES*
	How often a request that has failed is made again. The default is 5.

*COLUMNS*, *LINES*, *NO_COLOR*
	The size for *--summary* and *--map*, if not the terminal's; and no colour.

# FILES

._NAME_.tensormount/
	The work folder, beside an output called _NAME_.

_OUTPUT_.left-out/
	Files that could not be stored, kept at unmount.

# EXAMPLES

Drop the optimizer state:

```
tensormount model.safetensors mnt --output small.safetensors
rm mnt/optimizer.*
tensormount unmount mnt
```

Make a model of a training run and an adapter:

```
tensormount pack run/ --lora adapter/ --cast BF16 --output model/
```

A line for /etc/fstab, after which *mount* and *umount* work as usual:

```
/srv/model /mnt/model fuse.tensormount nofail,allow_other 0 0
```

# SEE ALSO

*fusermount3*(1), *mount.fuse3*(8), and the pages in /usr/share/doc/tensormount.
