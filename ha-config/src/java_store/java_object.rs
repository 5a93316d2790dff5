//! Parses the subset of Java serialization that key stores use: objects whose fields are strings,
//! byte arrays and enums.
//!
//! A serialized entry has no length prefix, so it must be parsed even to skip it.

use std::rc::Rc;

use super::StoreError;
use super::byte_reader::ByteReader;

// These constants are from `java.io.ObjectStreamConstants`.
const STREAM_MAGIC_AND_VERSION: &[u8] = &[0xAC, 0xED, 0, 5];
const TC_NULL: u8 = 0x70;
const TC_REFERENCE: u8 = 0x71;
const TC_CLASSDESC: u8 = 0x72;
const TC_OBJECT: u8 = 0x73;
const TC_STRING: u8 = 0x74;
const TC_ARRAY: u8 = 0x75;
const TC_ENDBLOCKDATA: u8 = 0x78;
const TC_ENUM: u8 = 0x7E;
const BASE_WIRE_HANDLE: u32 = 0x7E_0000;

/// The maximum number of values in one object, which bounds recursion depth, time and memory. Real
/// entries contain about 20 values.
const MAX_VALUE_COUNT: usize = 128;

/// A deserialized object.
pub(super) struct JavaObject<'a> {
    /// The name and value of each string or byte array field.
    fields: Vec<(&'a [u8], &'a [u8])>,
}

impl<'a> JavaObject<'a> {
    /// Parses a stream that contains one object, and advances `reader` past it.
    pub fn from_stream(reader: &mut ByteReader<'a>) -> Result<Self, StoreError> {
        reader.expect_bytes(STREAM_MAGIC_AND_VERSION)?;
        reader.expect_bytes(&[TC_OBJECT])?;
        StreamParser { reader, handles: Vec::new(), value_count: 0 }.read_object()
    }

    pub fn get_field(&self, name: &str) -> Result<&'a [u8], StoreError> {
        let field = self.fields.iter().find(|(field_name, _)| *field_name == name.as_bytes());
        field.map(|(_, value)| *value).ok_or(StoreError::Malformed)
    }
}

#[derive(Clone)]
enum StreamValue<'a> {
    Null,
    /// A string or a byte array.
    Bytes(&'a [u8]),
    /// A class descriptor: the names of the class's fields, inherited ones first.
    Class(Rc<[&'a [u8]]>),
    Other,
}

struct StreamParser<'a, 'r> {
    reader: &'r mut ByteReader<'a>,
    /// The values that a `TC_REFERENCE` can refer to, in stream order.
    handles: Vec<StreamValue<'a>>,
    value_count: usize,
}

impl<'a> StreamParser<'a, '_> {
    fn read_value(&mut self) -> Result<StreamValue<'a>, StoreError> {
        self.value_count += 1;
        if self.value_count > MAX_VALUE_COUNT {
            return Err(StoreError::Malformed);
        }
        match self.reader.read_u8()? {
            TC_NULL => Ok(StreamValue::Null),
            TC_REFERENCE => {
                let handle_index = self.reader.read_u32()?.checked_sub(BASE_WIRE_HANDLE);
                let value =
                    handle_index.and_then(|handle_index| self.handles.get(handle_index as usize));
                value.cloned().ok_or(StoreError::Malformed)
            }
            TC_CLASSDESC => self.read_class_descriptor(),
            TC_STRING => {
                let bytes = self.reader.read_string()?;
                Ok(self.assign_handle(StreamValue::Bytes(bytes)))
            }
            TC_ARRAY => {
                self.read_field_names()?;
                let bytes = self.reader.read_byte_array()?;
                Ok(self.assign_handle(StreamValue::Bytes(bytes)))
            }
            TC_ENUM => {
                self.read_field_names()?;
                self.assign_handle(StreamValue::Other);
                let _constant_name = self.read_value()?;
                Ok(StreamValue::Other)
            }
            _ => Err(StoreError::Malformed),
        }
    }

    fn assign_handle(&mut self, value: StreamValue<'a>) -> StreamValue<'a> {
        self.handles.push(value.clone());
        value
    }

    fn read_class_descriptor(&mut self) -> Result<StreamValue<'a>, StoreError> {
        let _class_name = self.reader.read_string()?;
        let _serial_version_and_flags = self.reader.read_bytes(9)?;
        let handle_index = self.handles.len();
        self.assign_handle(StreamValue::Other);
        let mut declared_names = Vec::new();
        for _ in 0..self.reader.read_u16()? {
            // Only object (`L`) and array (`[`) fields are supported, not primitive ones.
            if !matches!(self.reader.read_u8()?, b'L' | b'[') {
                return Err(StoreError::Malformed);
            }
            declared_names.push(self.reader.read_string()?);
            let _type_name = self.read_value()?;
        }
        self.reader.expect_bytes(&[TC_ENDBLOCKDATA])?;
        let inherited_names = self.read_field_names()?;
        let class =
            StreamValue::Class(inherited_names.iter().copied().chain(declared_names).collect());
        self.handles[handle_index] = class.clone();
        Ok(class)
    }

    /// Reads a class descriptor, a reference to one, or null, and returns the class's field names.
    fn read_field_names(&mut self) -> Result<Rc<[&'a [u8]]>, StoreError> {
        match self.read_value()? {
            StreamValue::Class(field_names) => Ok(field_names),
            StreamValue::Null => Ok(Rc::new([])),
            _ => Err(StoreError::Malformed),
        }
    }

    fn read_object(&mut self) -> Result<JavaObject<'a>, StoreError> {
        let field_names = self.read_field_names()?;
        self.assign_handle(StreamValue::Other);
        let mut fields = Vec::new();
        for &field_name in field_names.iter() {
            if let StreamValue::Bytes(field_value) = self.read_value()? {
                fields.push((field_name, field_value));
            }
        }
        Ok(JavaObject { fields })
    }
}
