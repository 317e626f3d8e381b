defaults:
  - folder

# root is TSA_simu_data.
name: kaist
subfolder: Truth
own_masks: [mask_3d_shift.mat, mask.mat]
stored_wavelengths: ${presets.kaist_wavelengths}
scale: 1
reserved: [scene01, scene02, scene03, scene04, scene05, scene06, scene07, scene08, scene09, scene10]
