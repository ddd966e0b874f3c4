//! Tests on a real overlayfs, which holds the data of a container that has no volume.
