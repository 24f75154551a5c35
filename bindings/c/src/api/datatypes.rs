//! Datatypes that the application packs and unpacks.

use super::options::generic_of;
use super::{array, status};
use crate::abi::*;
use crate::data::Generic;
use crate::status::{Status, invalid};

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_create_generic(
    operations: *const ucp_generic_dt_ops_t,
    context: Opaque,
    made: *mut u64,
) -> Status {
    made.write(
        Box::into_raw(Box::new(Generic { operations: *operations, context })) as u64
            | UCP_DATATYPE_GENERIC,
    );
    Status::OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_destroy(datatype: u64) {
    if datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC {
        drop(Box::from_raw(generic_of(datatype)));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_query(datatype: u64, attributes: *mut ucp_datatype_attr_t) -> Status {
    status(|| {
        let count = field!(attributes.count, UCP_DATATYPE_ATTR_FIELD_COUNT).unwrap_or(1);
        let buffer = || {
            field!(attributes.buffer, UCP_DATATYPE_ATTR_FIELD_BUFFER)
                .ok_or_else(|| invalid("the size of this datatype depends on its buffer"))
        };
        let size = || match datatype & UCP_DATATYPE_CLASS_MASK {
            UCP_DATATYPE_CONTIG => {
                Ok(count.saturating_mul((datatype >> UCP_DATATYPE_SHIFT) as usize))
            }
            UCP_DATATYPE_IOV => {
                Ok(array(buffer()?.cast::<ucp_dt_iov_t>(), count).iter().map(|it| it.length).sum())
            }
            UCP_DATATYPE_GENERIC => {
                Ok((*generic_of(datatype)).start_pack(buffer()?, count).packed_size())
            }
            class => Err(invalid(format_args!("a datatype of class {class} has no packed size"))),
        };
        fill!(attributes.packed_size, UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE, size()?);
        Ok(())
    })
}
