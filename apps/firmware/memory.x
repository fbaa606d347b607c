/* The board has more, but an image that needs more than this does not link. */
MEMORY
{
    FLASH : ORIGIN = 0x00000000, LENGTH = 128K
    /* Lowest, so that an overflow runs off the memory and not into the data. */
    STACK : ORIGIN = 0x20000000, LENGTH = 20K
    RAM   : ORIGIN = 0x20005000, LENGTH = 108K
}

_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);
