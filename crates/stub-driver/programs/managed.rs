//! A library that looks as if nvcc had compiled a `__managed__` variable into it.

#[unsafe(no_mangle)]
#[unsafe(link_section = "__nv_managed_data__")]
static mut MANAGED_POINTER: usize = 0;
