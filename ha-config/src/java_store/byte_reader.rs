//! A cursor over data in the big-endian format of Java's `DataOutputStream`.

use super::StoreError;

/// A cursor that returns slices of its input, so that a length field never causes an allocation.
pub(super) struct ByteReader<'a> {
    remaining_bytes: &'a [u8],
}

impl<'a> ByteReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { remaining_bytes: bytes }
    }

    pub fn read_bytes(&mut self, length: usize) -> Result<&'a [u8], StoreError> {
        self.remaining_bytes.split_off(..length).ok_or(StoreError::Malformed)
    }

    pub fn read_u8(&mut self) -> Result<u8, StoreError> {
        self.read_array().map(u8::from_be_bytes)
    }

    pub fn read_u16(&mut self) -> Result<u16, StoreError> {
        self.read_array().map(u16::from_be_bytes)
    }

    pub fn read_u32(&mut self) -> Result<u32, StoreError> {
        self.read_array().map(u32::from_be_bytes)
    }

    /// Reads a string with a `u16` length prefix, without decoding it.
    pub fn read_string(&mut self) -> Result<&'a [u8], StoreError> {
        let length = self.read_u16()?;
        self.read_bytes(length.into())
    }

    /// Reads a byte array with a `u32` length prefix.
    pub fn read_byte_array(&mut self) -> Result<&'a [u8], StoreError> {
        let length = self.read_u32()?;
        self.read_bytes(length as usize)
    }

    /// Consumes the bytes `expected`, and fails if the input differs.
    pub fn expect_bytes(&mut self, expected: &[u8]) -> Result<(), StoreError> {
        self.remaining_bytes =
            self.remaining_bytes.strip_prefix(expected).ok_or(StoreError::Malformed)?;
        Ok(())
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], StoreError> {
        self.read_bytes(N)?.try_into().map_err(|_| StoreError::Malformed)
    }
}
