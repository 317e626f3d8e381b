defaults:
  - folder

name: harvard
stored_wavelengths: [420, 720]
resize: 512
# Table II of the LRSDN paper.
reserved: [img1, imgb8, imgc4, imgd3, imgh0]
